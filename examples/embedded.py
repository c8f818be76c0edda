"""The controller inside your own program, with no gRPC, socket or other process: python examples/embedded.py

The learner takes its turn inside `decide`, so this suits a simulator, which can wait. For a live cell, use
`Embedded` in the same way; its learner is a process of its own.
"""

import random
from contextlib import closing

from slotwise.controller import Backends, Lockstep, SliceSpec, SlicingReport, SlicingSpec

slices = [SliceSpec(name="video"), SliceSpec(name="control", weight=4, deadline_slots=5, keeps_late=True)]
spec = SlicingSpec(cell_id="embedded-example", blocks=20, block_bytes=1000, slices=slices)
blocks, learning_blocks, backlog = [10, 10], 0, [0, 0]
random.seed(0)

with closing(Lockstep(spec, Backends())) as controller:
    for slot in range(3000):
        # Your simulator goes here: synthetic traffic arrives, and each slice sends what its blocks can carry.
        queued = [left + random.randint(0, most) for left, most in zip(backlog, (26_000, 6_000))]
        served = [min(amount, count * spec.block_bytes) for amount, count in zip(queued, blocks)]
        backlog = [amount - sent for amount, sent in zip(queued, served)]

        decision = controller.decide(SlicingReport(slot, blocks, backlog, served, learning_blocks))
        blocks, learning_blocks = decision.allocation, decision.learning_blocks

print(f"policy version {decision.policy_version}; backlog {backlog} bytes")
