"""A long run of several cells through one default service, with the memory of both processes over time.

The buffers have filled when replay stops growing. Growth compares the median of the last tenth of the readings
after that with the median of the first tenth. Progress goes to stderr.
"""

import argparse
import itertools
import json
import statistics
import sys
import time

from benchmarks.service_load import megabytes, message, open_cells, raw_stream, record, running_service, totals

SLOTS = 4096
SLOTS_A_MESSAGE = 32
READINGS = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=50_000_000)
    parser.add_argument("--scenarios", nargs="+", default=["slicing-paper"] * 3 + ["slicing-stale"], help="one a cell")
    parser.add_argument("--replay-megabytes", type=float, default=512, help="less fills sooner, for a short run")
    options = parser.parse_args()

    cells = {f"cell-{seed}": record(scenario, SLOTS, seed) for seed, scenario in enumerate(options.scenarios)}
    messages = [
        message([(name, reports[slot]) for slot in slots for name, (_, reports) in cells.items()])
        for slots in (range(start, start + SLOTS_A_MESSAGE) for start in range(0, SLOTS, SLOTS_A_MESSAGE))
    ]
    count, readings = -(-options.decisions // (SLOTS_A_MESSAGE * len(cells))), []
    with running_service(replay_megabytes=options.replay_megabytes) as (service, channel):
        for name, (spec, _) in cells.items():
            open_cells(channel, spec, [name])
        service.wait_for("policy_joined", len(cells))
        began = time.perf_counter()
        for index, _ in enumerate(raw_stream(channel, itertools.islice(itertools.cycle(messages), count)), 1):
            if index % max(count // READINGS, 1) == 0 or index == count:
                counted = totals(service)
                shown = {name: counted[name] for name in ("decisions_total", "learner_replay_rows")}
                readings.append({"seconds": round(time.perf_counter() - began), **shown, **megabytes(service)})
                print(json.dumps(readings[-1]), file=sys.stderr)

    full = [each for each in readings if each["learner_replay_rows"] == readings[-1]["learner_replay_rows"]]
    tenth, memory = len(full) // 10, {}
    for name in ("service_mb", "learner_mb") if tenth else ():
        first, last = (statistics.median(each[name] for each in part) for part in (full[:tenth], full[-tenth:]))
        memory[name] = {
            "filled": first,
            "last": last,
            "peak": max(each[name] for each in full),
            "growth": last / first - 1,
        }
    kept = ("decisions_total", "learner_updates_total", "learner_checkpoints_total", "learner_failures_total")
    result = {name: counted[name] for name in kept} | {"seconds": readings[-1]["seconds"]}
    result["filled_at_decisions"] = full[0]["decisions_total"] if tenth else None
    print(json.dumps({**result, **memory, "readings": readings[:: max(len(readings) // 20, 1)]}))


if __name__ == "__main__":
    main()
