"""Hosts of a test's own: Linux namespaces with no route to anywhere, in which a command may use any port and path."""

import shlex
import subprocess
from functools import cache

from support.needs import need, program

UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]
# With no name server listed, a look-up goes to loopback.
NO_RESOLVER = "{ [ ! -e /etc/resolv.conf ] || mount -n --bind /dev/null /etc/resolv.conf; }"


@cache
def _possible():
    return subprocess.run([*UNSHARE, "--pid", "--fork", "--mount-proc", "true"], capture_output=True).returncode == 0


def _require():
    program("unshare"), program("ip")
    need(_possible(), "needs user, network, mount and PID namespaces")


def isolated(*command):
    """The command, with loopback as its whole network. Whatever it starts ends when it does."""
    _require()
    script = f'{program("ip")} link set lo up && {NO_RESOLVER} && "$@"'
    return [*UNSHARE, "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script, "sh", *map(str, command)]


class Host:
    """Sees `root`'s folders at /run and /var/lib, and `names` as its /etc/hosts. Use it in a `with`."""

    def __init__(self, root, names=None, beside=None):
        _require()
        self.root, self._ip, self._links = root, program("ip"), 0
        (root / "var/lib").mkdir(parents=True, exist_ok=True)
        (root / "run").mkdir(exist_ok=True)
        (root / "etc").mkdir(exist_ok=True)
        known = {"localhost": "127.0.0.1"} | (names or {})
        (root / "etc/hosts").write_text("".join(f"{address} {name}\n" for name, address in known.items()))
        steps = [f"mount -n --bind {shlex.quote(str(root / path))} /{path}" for path in ("etc/hosts", "var/lib", "run")]
        script = " && ".join([f"{self._ip} link set lo up", NO_RESOLVER, *steps, "echo up", "exec cat"])
        start = [*beside.enter, "unshare", "--net", "--mount"] if beside else UNSHARE
        # It ends when its input closes, so also when the test is killed.
        self._holder = subprocess.Popen([*start, "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"up\n"
        self.enter = ["nsenter", f"--target={self._holder.pid}", "--user", "--net", "--mount", "--preserve-credentials"]

    def run(self, *command, **options):
        return subprocess.run([*self.enter, *map(str, command)], capture_output=True, text=True, **options)

    def wire(self, address, other, other_address):
        """A link to a host that was made beside this one."""
        self._links += 1
        near, far = f"link{self._links}", "uplink"
        pair = ("link", "add", near, "type", "veth", "peer", "name", far, "netns", other._holder.pid)
        self.run(self._ip, *pair, check=True)
        for host, link, own, peer in ((self, near, address, other_address), (other, far, other_address, address)):
            host.run(self._ip, "address", "add", own, "peer", peer, "dev", link, check=True)
            host.run(self._ip, "link", "set", link, "up", check=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()
