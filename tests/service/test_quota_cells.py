"""What an operator sees of a quota cell, whose reports are written out here."""

import json

import pandas as pd
import pytest

from slotwise.controller.check.diagnosis import diagnose
from slotwise.controller.problems.quota.spec import QuotaReport, QuotaSpec
from slotwise.controller.transport.wire import CODECS, write_spec
from slotwise.proto.v1.watch_pb2 import WatchResponse

# Each wants 70 of the link's 100 Mbit/s, so the lighter one must be given up.
SLICES = [
    {"name": "gold", "slas": [{"rate_mbps": 70, "weight": 5}]},
    {"name": "silver", "slas": [{"rate_mbps": 70}]},
    {"name": "rest"},
]
SPEC = QuotaSpec(cell_id="full", slot_seconds=0.1, blocks=50, link_bps=100e6, slices=SLICES)


def saturated(slot, least):
    """Every slice is backlogged, and gets its minimum and a third of what is left."""
    served = [(share + (1 - sum(least)) / 3) * SPEC.link_bps / 80 for share in least]
    return QuotaReport(slot, least, [1.0] * 3, [0.0] * 3, [1e7] * 3, served)


def test_status_metrics_and_the_export_say_which_sla_is_kept_and_what_the_other_lacks(
    start_service, connect, slotwise, tmp_path
):
    service = start_service("--policy", "rule", "--transition-log-megabytes", 1)
    cell, least, decided = connect(service).open(SPEC), [0.0] * 3, []
    for slot in range(200):
        least = cell.decide(saturated(slot, least)).allocation.min_share
        decided += least

    lines = [line.split() for line in slotwise("status", "--connect", service.address).splitlines()]
    rows = {line[1]: line[2:] for line in lines if line[:1] == ["full"]}
    assert rows["gold"][0] == "met" and rows["silver"][:2] == ["given", "up"] and "rest" not in rows
    figures = json.loads(slotwise("status", "--json", "--connect", service.address))["cells"][0]["unit_figures"]
    missing = service.metric("slotwise_slice_sla_missing_blocks", slice="silver")
    # 140% of 50 blocks is 20 more than there are, before any margin.
    assert missing >= 20 and figures["sla_missing_blocks"] == [0, missing, 0] and rows["silver"][-1] == f"{missing:.0f}"
    assert [service.metric("slotwise_slice_sla_met", slice=name) for name in ("gold", "silver")] == [1, 0]
    assert "silver" in service.wait_for("cell_notice")["notice"]

    service.stop()
    slotwise("export", "transitions", tmp_path / "all.parquet", "--state-dir", service.state_dir)
    table = pd.read_parquet(tmp_path / "all.parquet")
    assert table.decided_min_share.tolist() == table.after_applied_min_share.tolist() == decided[:-3]


@pytest.mark.parametrize(
    ("apply", "expected"),
    [
        (lambda shares: [int(share * 50) / 50 for share in shares], []),
        (lambda shares: [round(share, 2) for share in shares], []),
        (lambda shares: [0.0] * 3, ["never changes"]),
        (lambda shares: shares[::-1], ["another order"]),
    ],
)
def test_check_allows_for_a_gnbs_rounding_of_shares_and_for_no_more(apply, expected):
    watched, shares = WatchResponse(cell=write_spec(SPEC)), [0.0] * 3
    for slot in range(100):
        record = watched.records.add(time_seconds=slot / 10)
        CODECS["quota"].write_report(record.report, saturated(slot, apply(shares)))
        shares = [0.5 + slot % 7 / 31, 0.123, 0.033]
        quota = {"min_share": shares, "max_share": [1] * 3, "dedicated_share": [0] * 3}
        record.decision.MergeFrom(type(record.decision)(source="SOURCE_RULE", quota=quota))
    faults = [finding.remedy for finding in diagnose(watched) if finding.fault]
    assert len(faults) == len(expected) and all(words in fault for words, fault in zip(expected, faults))
