"""Time and peak memory of each trace reader, on synthetic files of the usual size and of ten times that.

    python -m benchmarks.trace_readers
    python -m benchmarks.trace_readers --only azure-zip --scale 10    # the size of the real Azure file

Each file is written by one fresh process and read by another, so peak memory is the reader's, libraries included.
For traffic, it also times the replay: the mean cost of a slot, and the longest that one slot took.
"""

import argparse
import json
import multiprocessing
import resource
import sqlite3
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np

from slotwise.simulator.traces.demand import read_demand
from slotwise.simulator.traces.traffic import replay_traffic

REPLAYED_SLOTS = 200_000


def write_rows(path, header, pattern, *columns):
    with path.open("w") as file:
        file.write(header + "\n")
        file.writelines(pattern.format(*row) + "\n" for row in zip(*(column.tolist() for column in columns)))


def wireshark(path, rows, rng, gap_seconds=0.003):
    down, server = rng.random(rows) < 0.7, np.char.add("203.0.113.", rng.integers(1, 200, rows).astype("U3"))
    write_rows(
        path,
        '"No.","Time","Source","Destination","Protocol","Length","Info"',
        '"{}","{:.6f}","{}","{}","TCP","{}","443  >  50000 [PSH, ACK] Seq=1 Ack=1 Win=65535"',
        np.arange(1, rows + 1),
        rng.exponential(gap_seconds, rows).cumsum(),
        np.where(down, server, "10.0.0.2"),
        np.where(down, "10.0.0.2", server),
        np.where(down, rng.integers(60, 1515, rows), 66),
    )


def sparse_wireshark(path, rows, rng):
    wireshark(path, rows, rng, gap_seconds=30)


def colosseum(path, rows, rng):
    header = "Timestamp,IMSI,tx_brate downlink [Mbps]" + "".join(f",other_{index}" for index in range(33))
    rates = rng.exponential(2, rows) * (rng.random(rows) < 0.3)
    write_rows(path, header, "{},1010000000001,{:.6f}" + ",0" * 33, 1_700_000_000_000 + 250 * np.arange(rows), rates)


def bitbrains(path, rows, rng):
    header = (
        "Timestamp [ms];\tCPU capacity provisioned [MHZ];\tCPU usage [MHZ];\tMemory capacity provisioned [KB];\t"
        "Memory usage [KB];\tNetwork received throughput [KB/s];\tNetwork transmitted throughput [KB/s]"
    )
    times = 1_400_000_000 + 300 * np.arange(rows)
    write_rows(path, header, "{};\t1000.0;\t{};\t1000.0;\t{};\t{};\t{}", times, *1000 * rng.random((4, rows)))


def alibaba(path, rows, rng):
    machines, times = np.divmod(np.arange(rows), 50_000)
    write_rows(path, "", "m_{},{},{},{},,,{},{},3", machines, 10 * times, *rng.integers(0, 100, (4, rows)))


def plain(path, rows, rng):
    times = np.datetime_as_string(np.datetime64("2024-01-01T00:00:00") + 60 * np.arange(rows))
    write_rows(path, "time,cpu,memory,bandwidth", "{},{},{},{}", times, *rng.random((3, rows)))


def azure(path, rows, rng):
    """As in the real file: rows out of time order, negative starts, NULL ends, about 9.5 machines a type."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE vm (vmId, tenantId, vmTypeId, priority, starttime REAL, endtime REAL)")
        database.execute("CREATE TABLE vmType (id, vmTypeId, machineId, core, memory, hdd, ssd, nic)")
        hosted = np.argwhere(rng.random((480, 35)) < 9.5 / 35).tolist()
        types = [(row, *pair, *(rng.random(5) / 4).tolist()) for row, pair in enumerate(hosted)]
        database.executemany("INSERT INTO vmType VALUES (?, ?, ?, ?, ?, ?, ?, ?)", types)
        kinds, starts = rng.integers(480, size=rows).tolist(), rng.uniform(-2, 14, rows).tolist()
        requests = (
            (row, row // 9, kind, row % 2, start, start + 1 if row % 10 else None)
            for row, (kind, start) in enumerate(zip(kinds, starts))
        )
        database.executemany("INSERT INTO vm VALUES (?, ?, ?, ?, ?, ?)", requests)


def azure_zip(path, rows, rng):
    inner = path.with_name("packing_trace_zone_a_v1.sqlite")
    azure(inner, rows, rng)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(inner, inner.name)


# The writer, the usual number of rows, and whether the file is traffic.
FILES = {
    "wireshark": (wireshark, 100_000, True),
    "wireshark-sparse": (sparse_wireshark, 1_000, True),
    "colosseum": (colosseum, 14_400, True),
    "bitbrains": (bitbrains, 8_640, False),
    "alibaba": (alibaba, 100_000, False),
    "plain": (plain, 50_000, False),
    "azure": (azure, 556_000, False),
    "azure-zip": (azure_zip, 556_000, False),
}


def measure(path, is_traffic):
    wall, cpu = time.perf_counter(), time.process_time()
    if is_traffic:
        arrivals, _ = replay_traffic(path, 0.001, 512, 8.5, np.random.default_rng(0))
    else:
        steps = sum(len(each.usage["cpu"].values) for each in read_demand(path)[0])
    figures = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    figures["peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    if not is_traffic:
        return figures | {"steps": steps}
    # The thread's CPU time, so that waiting for a core doesn't count as a pause.
    longest = 0
    for _ in range(REPLAYED_SLOTS):
        start = time.thread_time()
        next(arrivals)
        longest = max(longest, time.thread_time() - start)
    start = time.thread_time()
    mean = np.fromiter(arrivals, np.int64, REPLAYED_SLOTS).mean()
    slot_us = (time.thread_time() - start) / REPLAYED_SLOTS * 1e6
    return figures | {"slot_us": slot_us, "longest_slot_us": longest * 1e6, "load_over_target": mean / 8.5}


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--scale", nargs="+", type=float, default=[1, 10], help="multiples of the usual size")
    options = parser.parse_args()
    results = []
    for name in options.only:
        write, usual_rows, is_traffic = FILES[name]
        for scale in options.scale:
            rows = round(usual_rows * scale)
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / name
                in_fresh_process(write, path, rows, np.random.default_rng(0))
                figures = {"file_mb": path.stat().st_size / 2**20} | in_fresh_process(measure, path, is_traffic)
            results.append({"file": name, "rows": rows} | {key: round(value, 3) for key, value in figures.items()})
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
