from .bridge.testbed import Description, Testbed, TestbedError
from .client.client import Client, RemoteCell
from .core.agent import Actor, Agent
from .core.cell import Mode
from .core.columns import Columns
from .core.encoding import Encoding, Space, Transition
from .core.messages import Budget, Decision, Inputs, Proposal, Source, Step
from .core.plugins import Context, LearningPolicy, Plane, Policy, Reward, Trainer
from .core.problem import Capacity, Problem, ProblemType
from .core.reward import RewardFunction
from .core.samples import Batches, Layout
from .core.spec import CellSpec
from .embedded import Embedded
from .errors import InputError, ReportError, SlotwiseError, StaleReportError
from .learner.torch_trainer import TorchTrainer
from .lockstep import Lockstep
from .problems.edge.spec import EdgeAllocation, EdgeReport, EdgeSpec, ServiceSpec
from .problems.quota.spec import QuotaAllocation, QuotaReport, QuotaSlice, QuotaSpec, Sla
from .problems.slicing.observation import SlicingObservation
from .problems.slicing.rule import apportion
from .problems.slicing.spec import QosPoint, SliceSpec, SlicingReport, SlicingSpec
from .settings.backends import Backends
from .settings.network import ClientSettings
from .settings.service import ServiceSettings
from .transport.channel import RefusedError

__all__ = [
    "Actor", "Agent", "Backends", "Batches", "Budget", "Capacity", "CellSpec", "Client", "ClientSettings", "Columns",
    "Context", "Decision", "Description", "EdgeAllocation", "EdgeReport", "EdgeSpec", "Embedded", "Encoding",
    "InputError", "Inputs", "Layout", "LearningPolicy", "Lockstep", "Mode", "Plane", "Policy", "Problem", "ProblemType",
    "Proposal", "QosPoint", "QuotaAllocation", "QuotaReport", "QuotaSlice", "QuotaSpec", "RefusedError", "RemoteCell",
    "ReportError", "Reward", "RewardFunction", "ServiceSettings", "ServiceSpec", "Sla", "SliceSpec",
    "SlicingObservation", "SlicingReport", "SlicingSpec", "SlotwiseError", "Source", "Space", "StaleReportError",
    "Step", "Testbed", "TestbedError", "TorchTrainer", "Trainer", "Transition", "apportion",
]
