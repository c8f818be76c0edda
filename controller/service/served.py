"""A cell in the service, and the policy that it learns, perhaps with others."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from slotwise.controller.assembly import policy_shape
from slotwise.controller.core.cell import Cell, Mode
from slotwise.controller.core.messages import Weights
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.storage.archive_folder import folder_name
from slotwise.controller.storage.transition_log import describe
from slotwise.controller.transport.wire import CODECS, MODES, write_spec
from slotwise.proto.v1 import controller_pb2 as pb

ERROR_CAUSES = {
    pb.ERROR_CODE_INVALID_REPORT: "invalid",
    pb.ERROR_CODE_STALE_REPORT: "stale",
    pb.ERROR_CODE_INTERNAL: "internal",
}
# A second, for one policy. More would cost blocks and the learner's core, and teach it little. So beyond this its cells
# take turns to send samples, each for so many reports.
MOST_SAMPLED_SLOTS = 8000
TURN_REPORTS = 1000
COUNT_SECONDS = 1.0


@dataclass
class CellRecord:
    """What was asked of a cell, which outlasts the service."""

    owner: str
    # As the caller described it, and as an admin changed it.
    opened: CellSpec
    changed: CellSpec | None = None
    # None until an admin sets it.
    mode: Mode | None = None
    # The policy that it last ran, in whose folder its latest checkpoint is.
    policy_id: str = ""

    @property
    def spec(self) -> CellSpec:
        return self.changed or self.opened


@dataclass(eq=False)
class SharedPolicy:
    """The controller's end of one policy in the learner."""

    policy_id: str
    # Its label in metrics.
    group: str
    members: list["ServedCell"] = field(default_factory=list)
    # The newest from the learner, and its number, which stays even if the weights are refused.
    weights: Weights | None = None
    version: int = 0
    joined: bool = False
    # When the learner last failed it.
    failed_at: float = 0.0
    # Paid samples of cells that have left.
    leftover: bytes = b""
    fault: str = ""
    figures: dict[str, float] = field(default_factory=dict)
    # Those of the learner's first answer, which count what was done before this service had the policy.
    first_figures: dict[str, float] = field(default_factory=dict)
    # Its cells' reports, as last counted.
    reports: int = 0
    counted_at: float = field(default_factory=time.monotonic)

    def take_turns(self, now: float) -> None:
        """Chooses the cells that send samples."""
        if (seconds := now - self.counted_at) < COUNT_SECONDS:
            return
        before, self.reports, self.counted_at = self.reports, sum(each.reports for each in self.members), now
        parts = max(min(math.ceil((self.reports - before) / seconds / MOST_SAMPLED_SLOTS), len(self.members)), 1)
        for place, served in enumerate(self.members):
            served.cell.samples = (place + served.reports // TURN_REPORTS) % parts == 0

    def counted(self, name: str) -> float:
        return max(self.figures.get(name, 0) - self.first_figures.get(name, 0), 0)


class ServedCell:
    def __init__(self, record: CellRecord, cell: Cell, controller: str) -> None:
        """`controller` tells this service's cells from another's at a shared learner."""
        self.record = record
        self.cell = cell
        self.cell_id = cell.spec.cell_id
        self.codec = CODECS[cell.spec.problem]
        self.message = write_spec(cell.spec)
        self.description = describe(self.message)
        group = cell.spec.policy_group
        learners = ("group", group) if group else ("cell", controller, self.cell_id)
        self.policy_id = folder_name(record.owner, learners, cell.spec.problem, cell.policy_name, _shape(cell))
        self.policy: SharedPolicy | None = None
        # Who may report: an owner and an instance.
        self.holder = (record.owner, "")
        # When the holder's last stream ended.
        self.disconnected_at = 0.0
        self.weights: Weights | None = None
        # The same for cells that one network pass can serve.
        self.weights_key = self.policy_id
        # The latest batch that it was in, and whether work is left for after that reply.
        self.batch = 0
        self.unfinished = False
        # The version that its policy's latest rollback made.
        self.rollback_version = 0
        self.watchers: list[Callable[[pb.Report, pb.Decision], None]] = []
        self.reports = 0
        self.late = 0
        self.errors = dict.fromkeys(ERROR_CAUSES.values(), 0)
        self.last_error = ""
        self.refused_weights = 0
        # The slot and the position of its newest record in the transition log.
        self.logged_slot: int | None = None
        self.position = 0
        self.seen_at = self.exchanged_at = self.saved_at = time.monotonic()
        self.reports_at_exchange = self.reports_at_save = 0
        self.wants_weights = False
        # Whether the learner has its description.
        self.introduced = False
        self.saved_as_trusted = True
        # When each notice, less its numbers, was logged.
        self.logged_at: dict[str, float] = {}

    @property
    def network(self) -> str:
        """The same for cells that can use each other's weights."""
        return folder_name(self.cell.spec.problem, self.cell.policy_name, _shape(self.cell))

    def restart(self) -> None:
        self.cell.restart()
        self.logged_slot = None

    def load(self, weights: Weights) -> None:
        self.cell.load(weights)
        self.weights, self.weights_key = weights, f"{self.policy_id}/{id(weights)}"

    def status(self, plane: str, reward: str) -> pb.CellStatus:
        cell, policy = self.cell, self.policy
        counts = {
            **cell.counts(),
            "decisions": sum(cell.decisions.values()),
            "late_decisions": self.late,
            "gaps": cell.gaps,
            "repeats": cell.repeats,
            "overridden": cell.overridden,
            **{f"{cause}_reports": count for cause, count in self.errors.items()},
            "policy_qos_lost": cell.safety.policy_qos_lost,
            "rule_qos_lost": cell.safety.rule_qos_lost,
            "updates": policy.counted("learner_updates_total") if policy else 0,
            "llm_calls": policy.counted("llm_calls_total") if policy else 0,
        }
        return pb.CellStatus(
            cell=self.message,
            owner=self.record.owner,
            mode=MODES[cell.mode],
            policy=cell.policy_name,
            plane=plane,
            reward=reward,
            policy_version=cell.policy_version,
            policy_trusted=cell.safety.policy_trusted,
            counts=counts,
            last_error=self.last_error,
            notices=cell.notices(),
            unit_figures={name: pb.Feature(values=values) for name, values in cell.problem.figures().items()},
        )


def _shape(cell: Cell) -> object:
    shape, features = (
        policy_shape(cell.learning) if cell.learning else (),
        (cell.spec.cell_features, cell.spec.unit_features),
    )
    return (shape, features) if any(features) else shape


def caller_faults(cell: Cell) -> list[str]:
    """What the problem says while it does not believe the cell's reports."""
    credible = cell.turn is None or getattr(cell.turn.observation, "credible", True)
    return [] if credible else list(getattr(cell.problem, "notices", list)())
