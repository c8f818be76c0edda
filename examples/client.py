"""Two synthetic queues, scheduled by a running `slotwise serve`: python examples/client.py [HOST:PORT]"""

import random
import sys
import time

from slotwise.controller import Client, SliceSpec, SlicingReport, SlicingSpec

slices = [SliceSpec(name="video"), SliceSpec(name="control", weight=4, deadline_slots=5, keeps_late=True)]
spec = SlicingSpec(cell_id="python-example", slot_seconds=0.01, blocks=20, block_bytes=1000, slices=slices)
fallback = [10, 10]
blocks, learning_blocks, backlog = fallback, 0, [0, 0]

with Client(*sys.argv[1:]) as client:
    cell = client.open(spec)
    began = time.monotonic()
    for slot in range(200):
        # Your scheduler goes here: traffic arrives, and each slice sends what its blocks can carry.
        queued = [left + random.randint(0, most) for left, most in zip(backlog, (26_000, 6_000))]
        served = [min(amount, count * spec.block_bytes) for amount, count in zip(queued, blocks)]
        backlog = [amount - sent for amount, sent in zip(queued, served)]

        # This waits for one slot at most. With no decision it gives the last while that is valid, then the fallback.
        report = SlicingReport(slot, blocks, backlog, served, learning_blocks)
        blocks, learning_blocks = cell.allocate(report, fallback)
        time.sleep(max(began + (slot + 1) * spec.slot_seconds - time.monotonic(), 0))

print(f"{200 - cell.fallbacks} of 200 slots decided in time; backlog {backlog} bytes")
