"""What holds for every pod and every decision. No server is needed."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise.backends.testbeds.kubernetes.options import MIB, Options
from slotwise.backends.testbeds.kubernetes.pods import Key, Size, read_pod
from slotwise.backends.testbeds.kubernetes.resizer import Resizer, restored
from slotwise.backends.testbeds.kubernetes.workload import Want, service_name

OPTIONS = Options(cell_id="test", namespace="shop", selector="", grow_seconds=0, shrink_seconds=0)
KEYS = {Key("app", "cpu"): 0.001, Key("app", "memory"): MIB}
amounts = st.integers(1, 4000)


def pod(name="web"):
    metadata = {"name": name, "uid": "1", "creationTimestamp": "2020-01-01T00:00:00Z"}
    return read_pod({"metadata": metadata, "spec": {"containers": []}, "status": {"phase": "Running"}})


def is_guaranteed(sizes):
    return all(size.request == size.limit for size in sizes.values())


@settings(max_examples=300)
@given(
    st.lists(st.tuples(amounts, st.sampled_from([1, 1, 1.01, 2, math.inf])), min_size=2, max_size=2),
    st.lists(st.tuples(amounts, amounts, st.none() | amounts, st.sampled_from([0, 0, 500])), max_size=6),
)
def test_no_decisions_change_the_qos_class_lower_a_memory_limit_or_put_a_request_above_its_limit(sizes, decisions):
    found = {key: Size(count * unit, count * unit * ratio) for (key, unit), (count, ratio) in zip(KEYS.items(), sizes)}
    web, resizer, (cpu, memory) = pod(), Resizer(OPTIONS, 0), KEYS
    web.asked = web.in_force = found
    web.is_guaranteed = is_guaranteed(found)
    for decision in [*decisions, None]:
        if decision:
            millicores, mebibytes, most, urgent = decision
            wants = {cpu: Want(millicores / 1000, True, most and most / 1000)}
            wants[memory] = Want(mebibytes * MIB, True, most and most * MIB, urgent * MIB)
        after = web.asked | (resizer.plan(web, wants, found, 1) if decision else restored(web, found))
        assert is_guaranteed(after) == web.is_guaranteed
        assert after[memory].limit >= web.asked[memory].limit
        assert all(0 < size.request <= size.limit for size in after.values())
        assert all((after[key].limit < math.inf) == (found[key].limit < math.inf) for key in KEYS)
        web.asked = web.in_force = after
    assert web.asked[cpu] == found[cpu]


def test_long_names_are_shortened_and_stay_apart():
    names = {service_name("Deployment", "w" * 63, container) for container in ("app", "proxy")}
    assert [len(name) for name in names] == [64, 64]
