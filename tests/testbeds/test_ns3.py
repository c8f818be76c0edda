import json
import subprocess
from pathlib import Path

from support.needs import need, program

ROOT = Path(__file__).parents[2]


def test_in_ns3_more_slas_are_kept_under_the_controller_than_with_no_control(tmp_path, start_service):
    for name in ("g++", "protoc", "grpc_cpp_plugin"):
        program(name)
    found = subprocess.run([program("pkg-config"), "grpc++", "ns3-lte"])
    need(found.returncode == 0, "needs libgrpc++-dev and libns3-dev")
    subprocess.run([program("make"), "-C", ROOT / "examples/ns3", f"BUILD={tmp_path}", "CXXFLAGS=-O0"], check=True)
    alone, controlled = (
        json.loads(subprocess.check_output([tmp_path / "cell", "--seconds=16", *flags]))
        for flags in ([], [f"--connect={start_service().address}"])
    )
    assert controlled["sla_violations"] < alone["sla_violations"] / 2
    assert controlled["slices"]["bulk"]["mbps"] > 0.75 * alone["slices"]["bulk"]["mbps"]
