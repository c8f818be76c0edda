"""A real Prometheus on loopback, backfilled with a history."""

import socket
import subprocess
import time
from contextlib import contextmanager

import httpx2
import numpy as np

from support.needs import program


def backfill(folder, series):
    """`series` yields (metric, labels, seconds, values). Blocks are long, since promtool rereads the file for each."""
    text = folder / "history.txt"
    with text.open("w") as file:
        for metric, labels, seconds, values in series:
            escaped = {key: text.translate({92: "\\\\", 34: '\\"', 10: "\\n"}) for key, text in labels.items()}
            name = metric + "{" + ",".join(f'{key}="{text}"' for key, text in escaped.items()) + "}"
            file.writelines(f"{name} {value} {at}\n" for at, value in zip(seconds, values))
        file.write("# EOF\n")
    command = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=2000h"]
    subprocess.run([*command, text, folder / "data"], check=True, stdout=subprocess.DEVNULL)
    text.unlink()


def workload(namespace, name, seconds, cores, used_bytes):
    """The series of a StatefulSet with one pod, from its use in the steps that end at `seconds`."""
    pod = {"namespace": namespace, "pod": f"{name}-0"}
    container, spent = pod | {"container": "app"}, np.cumsum(np.diff(seconds, prepend=seconds[0]) * cores)
    yield "container_cpu_usage_seconds_total", container, seconds.tolist(), spent.round(2).tolist()
    yield "container_memory_working_set_bytes", container, seconds.tolist(), used_bytes.astype(int).tolist()
    hours = seconds[::-12][::-1].tolist()
    owner = {"owner_kind": "StatefulSet", "owner_name": name, "owner_is_controller": "true"}
    yield "kube_pod_owner", pod | owner, hours, [1] * len(hours)


@contextmanager
def serving(folder, *flags):
    """Yields the URL of a server of what `backfill` put in the folder. It scrapes nothing."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    (folder / "empty.yml").write_text("{}")
    flags += (f"--config.file={folder}/empty.yml", f"--storage.tsdb.path={folder}/data")
    flags += (f"--web.listen-address={address}", "--storage.tsdb.retention.time=100y")
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([program("prometheus"), *flags], cwd=folder, stderr=log) as server,
    ):
        try:
            while not _is_ready(address):
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.1)
            yield f"http://{address}"
        finally:
            server.terminate()


def _is_ready(address):
    try:
        return httpx2.get(f"http://{address}/-/ready").status_code == 200
    except httpx2.TransportError:
        return False
