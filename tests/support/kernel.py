"""Network namespaces and cgroups that a test makes for itself, and removes."""

import json
import secrets
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
HIERARCHIES = ("cpu", "cpuacct", "memory")
CYCLE_SECONDS = 2.4
CLASSES = """
qdisc add dev eth0 root handle 1: htb default 30
class add dev eth0 parent 1: classid 1:1 htb rate 50mbit quantum 1500
class add dev eth0 parent 1:1 classid 1:10 htb rate 20mbit burst 7k prio 2 quantum 3000 overhead 4
class add dev eth0 parent 1:1 classid 1:20 htb rate 19mbit ceil 40mbit quantum 1500
class add dev eth0 parent 1:1 classid 1:30 htb rate 1mbit
class add dev eth0 parent 1:1 classid 1:40 htb rate 10mbit
qdisc add dev eth0 parent 1:10 bfifo limit 30000
filter add dev eth0 parent 1: protocol ip u32 match ip dport 1010 0xffff flowid 1:10
"""


class Host:
    """A namespace with the classes of examples/bridges/linux-tc.toml, and 1:40, which no bridge is given."""

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"], **pipes)
        assert self._holder.stdout.readline()
        self.enter = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]
        links = [
            "link add eth0 type veth peer name peer0",
            *(f"link set {name} up" for name in ("lo", "eth0", "peer0")),
        ]
        peer = ["addr add 192.0.2.1/30 dev eth0", "neigh add 192.0.2.2 lladdr 02:00:00:00:00:02 dev eth0"]
        self.run("ip", "-batch", "-", input="\n".join(links + peer))
        self.run("tc", "-batch", "-", input=CLASSES)
        return self

    def __exit__(self, *_):
        self._holder.communicate()

    def run(self, *command, **options):
        return subprocess.check_output([*self.enter, *command], text=True, **options)

    def classes(self):
        return {line.split()[2]: line for line in self.run("tc", "-d", "class", "show", "dev", "eth0").splitlines()}

    def queue(self):
        """The counts of class 1:10."""
        shown = json.loads(self.run("tc", "-s", "-j", "qdisc", "show", "dev", "eth0"))
        return next(each for each in shown if each["kind"] == "bfifo")

    def burst(self, buffers, segments=1):
        """Frames of 1,000 bytes into class 1:10. They end at the other end of the veth, in the same namespace."""
        udp_segment = 103
        script = f"""
from socket import *
udp = socket(type=SOCK_DGRAM)
udp.setsockopt(IPPROTO_UDP, {udp_segment}, 958)
for _ in range({buffers}):
    udp.sendto(bytes(958 * {segments}), ("192.0.2.2", 1010))
"""
        self.run(sys.executable, "-S", "-c", script)


@contextmanager
def own_cgroups(root, *names):
    """Fills `root` with links to new v1 cgroups, which lie inside this process's own so that its limits still hold."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {controller: path for _, controllers, path in lines for controller in controllers.split(",")}
    unique = f"slotwise-test-{secrets.token_hex(4)}"
    root.mkdir()
    with ExitStack() as stack:
        for hierarchy in HIERARCHIES:
            top = CGROUPS / hierarchy / own[hierarchy].lstrip("/") / unique
            # cpu and cpuacct are often one hierarchy.
            for folder in [] if top.exists() else [top, *(top / name for name in names)]:
                folder.mkdir()
                stack.callback(folder.rmdir)
            (root / hierarchy).symlink_to(top)
        for name in names:
            # Several periods to a slot of 0.1 s.
            (root / "cpu" / name / "cpu.cfs_period_us").write_text("25000")
        yield


@contextmanager
def running_in(root, name, script):
    """A Python script in one of those cgroups. It begins once it is inside."""
    with subprocess.Popen(
        [sys.executable, "-S", "-c", f"input()\n{script}"], stdin=subprocess.PIPE, bufsize=0
    ) as process:
        try:
            for hierarchy in HIERARCHIES:
                (root / hierarchy / name / "cgroup.procs").write_text(str(process.pid))
            process.stdin.write(b"\n")
            yield process
        finally:
            process.kill()


def bursty(seconds):
    """A script of synthetic load: a core for a quarter of each cycle, and a twentieth of one in between."""
    return f"""
import time
end = time.monotonic() + {seconds}
while (now := time.monotonic()) < end:
    if now % {CYCLE_SECONDS} > {CYCLE_SECONDS / 4} and now % 0.02 > 0.001:
        time.sleep(0.02 - now % 0.02)
"""


def peak_reservation(testbed, seconds):
    """Watches a service that has no limit, and says what a fixed reservation of its busiest slot would have wasted."""
    peak, began = 0.0, time.monotonic()
    while time.monotonic() < began + seconds:
        if report := testbed.read():
            peak = max(peak, report.demand_cpu_cores[0])
    used = testbed.figures()["cpu_used_seconds_total"][0]
    return {"cpu_cores": peak, "cpu_used_seconds_total": used, "cpu_waste_seconds_total": peak * seconds - used}
