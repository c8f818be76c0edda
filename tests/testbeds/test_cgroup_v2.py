"""The cgroup bridge on a real v2 hierarchy, in a User-Mode Linux guest that boots on this machine's files."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from support.needs import ROOT, program

MIB = 2**20


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """What support/guest.py saw. The guest has no network but its own loopback, and can write no file of the host's."""
    folder = tmp_path_factory.mktemp("guest")
    (scratch := folder / "scratch").mkdir()
    with (folder / "data").open("wb") as data:
        data.truncate(160 * MIB)
    run = ["env", f"PYTHONPATH={ROOT}/tests", f"HOME={scratch}", f"TMPDIR={scratch}", "OMP_NUM_THREADS=1"]
    run += [sys.executable, "-m", "support.guest", str(folder)]
    steps = [
        "#!/bin/sh",
        "mount -n -t proc proc /proc && mount -n -t sysfs sys /sys && mount -n -t cgroup2 none /sys/fs/cgroup",
        f"mount -n -t tmpfs none {shlex.quote(str(scratch))} && {program('ip')} link set lo up",
        shlex.join(run),
        "echo o >/proc/sysrq-trigger; sleep 10",
    ]
    (init := folder / "init").write_text("\n".join(steps))
    init.chmod(0o755)
    command = [program("linux.uml"), "mem=768M", "rootfstype=hostfs", "ro", f"init={init}", f"uml_dir={folder}"]
    command += ["con=null", "con0=null,fd:1", "quiet"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as guest:
        try:
            console = guest.communicate(timeout=220)[0]
        finally:
            if guest.poll() is None:
                os.killpg(guest.pid, signal.SIGKILL)
    assert "seen: " in console, console[-3000:]
    return json.loads(console.partition("seen: ")[2].splitlines()[0])


def test_a_memory_limit_takes_the_page_cache_and_holds_it_down(seen):
    assert seen["bytes_with_no_limit"] > 160 * MIB
    assert 24 * MIB < seen["bytes_under_the_limit"] <= seen["limit_bytes"] < 100 * MIB
    assert seen["times_the_limit_acted"] > 0


def test_under_the_running_bridge_a_service_grows_far_beyond_its_limit_and_nothing_is_killed(seen):
    assert seen["grown_bytes"] > 2 * seen["limit_before_growth_bytes"]
    assert (seen["exit_code"], seen["oom_kills"], seen["bridge_errors"]) == (0, 0, 0)
    assert seen["files_at_the_end"] == ["max 100000", "max", "max"]


@pytest.mark.parametrize("limit", ["own", "parents"])
def test_a_cpu_limit_acts_and_starvation_is_seen(seen, limit):
    applied, demand = seen[f"cores_under_{limit}_limit"]
    assert 0.02 < applied <= 0.05 and 1.4 * applied < demand < 0.15
