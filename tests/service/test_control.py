import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save

from slotwise.backends.algorithms.network import parameter_count
from slotwise.controller.core.messages import Source
from slotwise.controller.errors import InputError, ReportError
from slotwise.controller.problems.slicing.spec import SlicingReport
from slotwise.controller.service.cells import Cells
from slotwise.controller.service.link import EARLY_REPORTS, FEEDS_A_CALL, LearnerLink
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.storage.policy_file import read_policy
from slotwise.controller.storage.transition_log import log_files
from slotwise.controller.transport.access import Caller
from slotwise.controller.transport.channel import RefusedError
from slotwise.proto.v1 import controller_pb2, learner_pb2, learner_pb2_grpc
from slotwise.simulator.scenario import load_scenario
from support.history import Witness, marked_report, marked_spec, newest_checkpoints
from support.service import eventually, launch
from support.slicing import PAPER_SIZES

LEARNING = ("--policy", "dqn-paper", "--plane", "out-of-band")


@pytest.fixture(scope="module")
def learning(tmp_path_factory):
    with launch(tmp_path_factory.mktemp("learning"), *LEARNING, checkpoint_seconds=0.1) as service:
        service.wait_for("learner_ready")
        yield service


@pytest.fixture
def control(learning, slotwise):
    return lambda cell, *arguments: slotwise(*arguments, "--connect", learning.address, "--cell", cell)


def newer_than(witness, version):
    return eventually(lambda: (seen := witness.run(60).policy_version) > version and seen)


def test_in_shadow_the_rule_decides_while_the_policy_learns_and_is_compared(learning, connect, control):
    cell = connect(learning).open(load_scenario("slicing-paper").world(0).spec)
    control("slicing-paper", "mode", "shadow")
    world, slots, sources = load_scenario("slicing-paper").world(0), iter(range(10**9)), set()
    allocation = world.fallback()

    def learned_and_compared():
        nonlocal allocation
        for _ in range(500):
            decision = cell.decide(world.step(next(slots), allocation, 0))
            allocation = decision.allocation
            sources.add(decision.source)
        counts = json.loads(control("slicing-paper", "status", "--json"))["cells"][0]["counts"]
        return decision.policy_version and counts["policy_qos_lost"] > counts["rule_qos_lost"]

    eventually(learned_and_compared)
    assert sources == {Source.RULE}
    assert "shadow" in control("slicing-paper", "status")
    assert learning.metric("slotwise_cell_mode", cell="slicing-paper", mode="shadow") == 1


def test_a_frozen_cell_keeps_its_weights_while_its_group_learns_on(learning, connect, control):
    client = connect(learning)
    frozen, online = (Witness(client, name, policy_group="ice") for name in ("frozen", "online"))
    newer_than(online, 0)
    newer_than(frozen, 0)
    control("frozen", "mode", "FROZEN")
    version, sent = frozen.step().policy_version, learning.metric("slotwise_samples_forwarded_total", cell="frozen")
    for _ in range(3):
        newer_than(online, max(version, online.step().policy_version))
        assert frozen.run(60).policy_version == version
    assert learning.metric("slotwise_samples_forwarded_total", cell="frozen") == sent
    control("frozen", "mode", "online")
    assert newer_than(frozen, version)


def test_a_rollback_puts_a_kept_versions_weights_live(learning, connect, control, tmp_path):
    witness = Witness(connect(learning), "back")
    newer_than(witness, 0)
    kept = int(eventually(lambda: control("back", "rollback").splitlines()[1:])[0].split()[0])
    latest = newer_than(witness, kept)
    control("back", "mode", "frozen")
    control("back", "export", "policy", tmp_path / "before")
    assert f"version {kept} are live" in control("back", "rollback", kept)
    control("back", "export", "policy", tmp_path / "after")

    before, after = (read_policy(tmp_path / name).weights for name in ("before", "after"))
    assert witness.step().policy_version == after.version > latest
    files = learning.state_dir.glob(f"policies/*/versions/{kept:012}.safetensors")
    assert any(np.array_equal(read_policy(file).weights.arrays["q"], after.arrays["q"]) for file in files)
    assert not np.array_equal(before.arrays["q"], after.arrays["q"])
    with pytest.raises(RefusedError, match="version 999999 is not kept"):
        control("back", "rollback", 999_999)
    with pytest.raises(InputError, match="exists"):
        control("back", "export", "policy", tmp_path / "after")


def test_a_change_of_qos_applies_at_once_keeps_the_policy_and_outlasts_a_reconnection(learning, connect, control):
    client = connect(learning)
    witness = Witness(client, "changed")
    version = newer_than(witness, 0)
    control("changed", "update", "high.min_blocks=13", "low.deadline_slots=5")
    assert all(witness.step().allocation[1] >= 13 for _ in range(20))
    assert witness.step().policy_version >= version
    assert client.open(marked_spec("changed")).status.cell.slicing.slices[1].min_blocks == 13
    assert client.open(marked_spec("changed", blocks=16)).status.cell.slicing.slices[1].min_blocks == 2

    for change, words in [("blocks=99", "only the cell's caller"), ("low.wieght=2", "unknown key"), ("x.y=1", "'x'")]:
        with pytest.raises((InputError, RefusedError), match=words):
            control("changed", "update", change)
    with pytest.raises(RefusedError, match="works with two slices"):
        control("changed", "update", "--add", "third")
    assert witness.step()


def test_slices_can_be_added_and_removed_without_a_restart(ruled, connect, slotwise):
    cell = connect(ruled).open(marked_spec("grown", reports_block_bytes=False))
    changes = ("--remove", "low", "--add", "a.b", "--add", "c", "a.b.min_blocks=9")
    assert "high, a.b, c" in slotwise("update", *changes, "--connect", ruled.address, "--cell", "grown")
    with pytest.raises(ReportError, match="expected 3 values"):
        cell.decide(marked_report(1))
    assert cell.decide(SlicingReport(1, [2, 9, 0], [0, 0, 50], [0, 0, 0])).allocation == [2, 9, 4]


def test_a_mode_for_all_holds_for_new_cells_and_each_cells_outlasts_a_kill(start_service, connect, slotwise):
    service = start_service("--policy", "rule")
    client = connect(service)
    client.open(marked_spec("old"))
    slotwise("mode", "shadow", "--connect", service.address)
    client.open(marked_spec("new"))
    slotwise("update", "low.weight=7", "--connect", service.address, "--cell", "old")
    service.kill()
    service = start_service("--policy", "rule", state_dir=service.state_dir)
    for name in ("old", "new", "later"):
        connect(service).open(marked_spec(name))
    cells = json.loads(slotwise("status", "--json", "--connect", service.address))["cells"]
    assert [cell["mode"] for cell in cells] == ["shadow", "shadow", "online"]
    assert cells[0]["cell"]["slices"][0]["weight"] == 7


def test_cells_share_samples_only_within_their_group(learning, connect):
    client = connect(learning)
    groups = {"one": "shared", "two": "shared", "apart": None, "other": "another"}
    cells = {
        name: Witness(client, name, first=100_000 * place, policy_group=group)
        for place, (name, group) in enumerate(groups.items(), 1)
    }

    def mixes():
        for witness in cells.values():
            witness.run(60)
        replays = [checkpoint.arrays["replay"] for checkpoint in newest_checkpoints(learning.state_dir)]
        found = [[name for name, witness in cells.items() if witness.check_rows(replay)] for replay in replays]
        return sorted(filter(None, found))

    eventually(lambda: sum(map(len, mixes())) >= 4)
    assert mixes() == [["apart"], ["one", "two"], ["other"]]


def test_weights_that_are_not_finite_never_go_live(start_service, connect):
    class PoisonedLearner(learner_pb2_grpc.LearnerServiceServicer):
        """A test double, since the real learner never publishes such weights."""

        value, version = 0.0, 1

        def Exchange(self, request, context):
            version, q = self.version, np.full(parameter_count(PAPER_SIZES), self.value, np.float32)
            weights = save({"q": q, "epsilon": np.zeros(1, np.float32)})
            news = learner_pb2.PolicyNews(joined=True, version=version, weights=weights)
            return learner_pb2.ExchangeResponse(news=[news] * len(request.feeds))

    learner, server = PoisonedLearner(), grpc.server(ThreadPoolExecutor(1))
    learner_pb2_grpc.add_LearnerServiceServicer_to_server(learner, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    service = start_service(*LEARNING, "--learner", f"127.0.0.1:{port}")
    witness = Witness(connect(service))
    newer_than(witness, 0)
    learner.value = np.nan
    learner.version = 2
    eventually(lambda: witness.run(60) and service.metric("slotwise_policy_weights_refused_total"))
    assert witness.step().policy_version == 1
    server.stop(0)


def test_the_transition_log_exports_true_transitions_of_both_problems(start_service, connect, slotwise, tmp_path):
    service = start_service("--policy", "rule", "--transition-log-megabytes", 5)
    witness = Witness(connect(service), "=1+1", mischief=0.1, control_delay_slots=2, slot_modulus=256)
    witness.run(400)
    slotwise("run", "edge-paper", "--connect", service.address, "--slots", 20, "--json")
    assert service.stop() == 0
    for name in ("all.parquet", "all.CSV"):
        slotwise("export", "transitions", tmp_path / name, "--state-dir", service.state_dir)
    table, sheet = pd.read_parquet(tmp_path / "all.parquet"), pd.read_csv(tmp_path / "all.CSV")

    assert table[table.cell == "edge-paper"].decided_cpu_cores.count() >= 19
    low = table[table.unit == "low"]
    joined = [serial for serial in witness.applied if all(serial + ahead in witness.applied for ahead in (1, 2, 3))]
    assert low.before_backlog_bytes.tolist() == joined
    assert low.after_backlog_bytes.tolist() == [serial + 3 for serial in joined]
    assert low.decided_blocks.tolist() == [witness.decisions[serial].allocation[0] for serial in joined]
    assert low.after_applied_blocks.tolist() == [witness.applied[serial + 3][0] for serial in joined]
    assert set(sheet.cell) == {"'=1+1", "edge-paper"}
    assert sheet.slot.tolist() == table.slot.tolist()

    newest = log_files(service.state_dir / "transitions")[-1]
    newest.write_bytes(newest.read_bytes()[:-5])
    slotwise("export", "transitions", tmp_path / "cut.csv", "--state-dir", service.state_dir, "--cell", "=1+1")
    assert len(pd.read_csv(tmp_path / "cut.csv")) == 2 * len(joined)
    with pytest.raises(InputError, match="has no transitions"):
        slotwise("export", "transitions", tmp_path / "none.csv", "--state-dir", tmp_path)


def test_declared_features_are_exported_beside_each_slice(start_service, connect, slotwise, tmp_path):
    service = start_service("--policy", "rule", "--transition-log-megabytes", 1)
    client = connect(service)
    Witness(client, "plain").run(2)
    cell = client.open(marked_spec(cell_features=["ues"], unit_features=["cqi"]))
    for slot in (1, 2):
        cell.decide(replace(marked_report(slot), features={"ues": 10 * slot, "cqi": [slot, -slot]}))
    service.stop()
    slotwise("export", "transitions", tmp_path / "all.csv", "--state-dir", service.state_dir)
    table = pd.read_csv(tmp_path / "all.csv").filter(like="feature").fillna(0)
    assert table.to_dict("list") == {
        "before_feature_ues": [0, 0, 10, 10],
        "before_feature_cqi": [0, 0, 1, -1],
        "after_feature_ues": [0, 0, 20, 20],
        "after_feature_cqi": [0, 0, 2, -2],
    }


def test_the_learner_is_told_once_of_each_cell_and_each_new_description_in_a_group(tmp_path):
    settings, caller = (
        ServiceSettings(state_dir=tmp_path, policy="dqn-paper", plane="out-of-band", reward="llm"),
        Caller("", True, ""),
    )
    cells, told = Cells(settings), []

    class ListeningLink(LearnerLink):
        """The learner is a test double."""

        async def ask(self, method, request):
            told.extend(cell.cell_id for feed in request.feeds for cell in feed.cells)
            return learner_pb2.ExchangeResponse(news=[learner_pb2.PolicyNews(joined=True)] * len(request.feeds))

    async def rounds():
        link = ListeningLink(settings, cells, folder_lock=-1)
        for name, price in (("a", 1), ("b", 1), ("a", 1), ("a", 2)):
            served = await cells.open_cell(marked_spec(name, policy_group="g", sample_price_blocks=price), caller)
            for slot in range(5):
                served.cell.decide(marked_report(slot))
            for _ in range(2):
                await link._exchange_all(everything=True)

    asyncio.run(rounds())
    assert told == ["a", "b", "a"]


def test_the_transition_log_keeps_the_newest_within_its_bound(start_service, connect, slotwise, tmp_path):
    service = start_service("--policy", "rule", "--transition-log-megabytes", 0.05)
    Witness(connect(service)).run(1400)
    service.stop()
    assert 40_000 < sum(path.stat().st_size for path in log_files(service.state_dir / "transitions")) < 50_500
    slotwise("export", "transitions", tmp_path / "kept.csv", "--state-dir", service.state_dir)
    slots = pd.read_csv(tmp_path / "kept.csv").slot.unique().tolist()
    assert slots == list(range(slots[0], 1400))
    assert slots[0] > 500


def test_a_command_finds_the_service_through_a_settings_file(ruled, slotwise, tmp_path):
    (tmp_path / "client.toml").write_text(f'connect = "{ruled.address}"')
    assert ruled.address in slotwise("status", "--config", tmp_path / "client.toml")


def test_a_change_never_lands_on_another_cell(ruled, connect, slotwise):
    client = connect(ruled)
    for name in ("meant", "bystander"):
        client.open(marked_spec(name))
    with pytest.raises(InputError, match="can't be renamed"):
        slotwise("update", "cell_id=bystander", "low.weight=7", "--cell", "meant", "--connect", ruled.address)


def test_a_mode_for_all_reaches_a_cell_that_was_closed_and_yields_to_a_later_one(start_service, connect, slotwise):
    service = start_service("--policy", "rule")
    client, spec = connect(service), marked_spec("away")
    cell = client.open(spec)
    slotwise("mode", "online", "--cell", "away", "--connect", service.address)
    client.close_cell(cell)
    slotwise("mode", "frozen", "--connect", service.address)
    assert client.open(spec).status.mode == controller_pb2.MODE_FROZEN
    slotwise("mode", "shadow", "--cell", "away", "--connect", service.address)
    assert client.open(spec).status.mode == controller_pb2.MODE_SHADOW


def test_a_cell_that_changes_while_the_link_goes_round_still_joins_the_learner(tmp_path):
    settings, caller = ServiceSettings(state_dir=tmp_path), Caller("", True, "")
    cells, joined = Cells(settings), []

    class ChangingLink(LearnerLink):
        """The learner is a test double. While it answers the first call, the last cell is changed."""

        async def ask(self, method, request):
            if not joined:
                await cells.update(marked_spec("last", sample_price_blocks=2), caller)
            joined.extend(feed.join.cell.cell_id for feed in request.feeds)
            return learner_pb2.ExchangeResponse(news=[learner_pb2.PolicyNews(joined=True)] * len(request.feeds))

    async def two_rounds():
        for name in [*map(str, range(FEEDS_A_CALL)), "last"]:
            await cells.open_cell(marked_spec(name), caller)
        link = ChangingLink(settings, cells, folder_lock=-1)
        for _ in range(2):
            await link._exchange_all(everything=False)

    asyncio.run(two_rounds())
    assert "last" in joined


def test_cells_wake_the_learner_together_and_only_a_busy_one_does_so_in_between(tmp_path):
    settings = ServiceSettings(state_dir=tmp_path, exchange_seconds=5)
    cells, calls = Cells(settings), []

    class CountingLink(LearnerLink):
        """The learner is a test double."""

        async def ask(self, method, request):
            calls.extend([len(request.feeds)] if request.feeds else [])
            return learner_pb2.ExchangeResponse(news=[learner_pb2.PolicyNews(joined=True)] * len(request.feeds))

    async def rounds():
        first, second = [await cells.open_cell(marked_spec(name), Caller("", True, "")) for name in "ab"]
        link = CountingLink(settings, cells, folder_lock=-1)
        for first.reports, second.reports in ((0, 0), (100, 0), (100, 100), (EARLY_REPORTS, 100)):
            await link._exchange_all(everything=False)
        first.reports += 100
        link._usual_at -= 5
        await link._exchange_all(everything=False)

    asyncio.run(rounds())
    assert calls == [2, 1, 2]


def test_a_rollback_with_the_learner_away_blames_the_learner_and_not_the_service(start_service, connect, slotwise):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        service = start_service(*LEARNING, "--learner", f"127.0.0.1:{unheard.getsockname()[1]}")
        connect(service).open(marked_spec("alone"))
        with pytest.raises(RefusedError, match=r"^(the learner is away|learner: no answer)"):
            slotwise("rollback", "--connect", service.address)
