"""The messages of EdgeRIC's two versions: one bare proto3 message a frame. Only the fields that we use are declared."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessages

from slotwise.controller.bridge.testbed import TestbedError
from slotwise.controller.core.spec import MAX_AMOUNT

# A field is its number and its type, which is repeated if it ends in [].
SCHEMA = {
    "Metrics": {"tti_cnt": (1, "uint32"), "ues": (2, "Ue[]"), "newer_ues": (3, "bytes[]")},
    "Ue": {"rnti": (1, "uint32"), "dl_buffer": (6, "uint32"), "dl_tbs": (8, "float")},
    "Weights": {"ran_index": (1, "uint32"), "weights": (2, "float[]")},
    "TtiMetrics": {"tti_index": (1, "uint32"), "timestamp_us": (2, "uint64"), "ues": (3, "TtiUe[]")},
    "TtiUe": {"rnti": (1, "uint32"), "mac": (2, "Mac"), "rlc_drb": (4, "Rlc[]")},
    "Mac": {"cqi": (1, "uint32"), "dl_buffer": (3, "uint32"), "dl_tbs": (5, "uint32"), "dl_prbs": (13, "uint32")},
    "Rlc": {"tx_sdus": (2, "uint64"), "tx_sdu_bytes": (3, "uint64"), "tx_dropped_sdus": (6, "uint64")},
    "TtiWeights": {"tti_index": (2, "uint32"), "ue_weights": (3, "UeWeight[]")},
    "UeWeight": {"rnti": (1, "uint32"), "weight": (2, "float")},
}
# No UE has this RNTI.
NOBODY = 0
USUAL_SDU_BYTES = 1500.0


class Ue(NamedTuple):
    backlog_bytes: float
    served_bytes: float
    # The rest is only in 25.10. Drops are a running count.
    blocks: int = 0
    dropped_sdus: int = 0
    sdu_bytes: float = USUAL_SDU_BYTES
    # The gNB schedules no UE whose CQI is 0.
    in_range: bool = True


class On5g:
    """ucsdwcsng/EdgeRIC-on-5G."""

    reports = "ipc:///tmp/metrics"
    control = "ipc:///tmp/control_weights_actions"
    detailed = False

    def read(self, frame: bytes) -> tuple[int, dict[int, Ue]]:
        message = _parse("Metrics", frame)
        if message.newer_ues:
            raise TestbedError('the reports are those of the newer EdgeRIC; set version = "25.10"')
        ues = {ue.rnti: Ue(ue.dl_buffer, ue.dl_tbs) for ue in message.ues}
        for rnti, ue in ues.items():
            if not 0.0 <= ue.served_bytes <= MAX_AMOUNT:
                raise TestbedError(f"the report of UE {rnti:#x} has a dl_tbs of {ue.served_bytes}")
        return message.tti_cnt, ues

    def write(self, tti: int, blocks_of: Mapping[int, int], blocks: int) -> bytes:
        # This gNB scales the weights to a sum of 1, so blocks that no UE is to have need a weight too.
        shares = {**blocks_of, NOBODY: blocks - sum(blocks_of.values())}
        pairs = [number for rnti, share in shares.items() for number in (rnti, share / blocks)]
        frame: bytes = _MESSAGES["Weights"](ran_index=tti, weights=pairs).SerializeToString()
        return frame


class V2510:
    """ushasigh/EdgeRIC-srsRAN-25.10."""

    reports = "ipc:///tmp/metrics_data"
    control = "ipc:///tmp/control_weights"
    detailed = True

    def read(self, frame: bytes) -> tuple[int, dict[int, Ue]]:
        message = _parse("TtiMetrics", frame)
        if not message.timestamp_us:
            raise TestbedError('a report has no timestamp; for the older EdgeRIC, set version = "on-5g"')
        ues = {}
        for ue in message.ues:
            mac, dropped, sdus, size = ue.mac, 0, 0, 0
            for bearer in ue.rlc_drb:
                dropped += bearer.tx_dropped_sdus
                sdus += bearer.tx_sdus
                size += bearer.tx_sdu_bytes
            sdu_bytes = size / sdus if sdus else USUAL_SDU_BYTES
            ues[ue.rnti] = Ue(mac.dl_buffer, mac.dl_tbs, mac.dl_prbs, dropped, sdu_bytes, mac.cqi > 0)
        return message.tti_index, ues

    def write(self, tti: int, blocks_of: Mapping[int, int], blocks: int) -> bytes:
        message = _MESSAGES["TtiWeights"](tti_index=tti)
        for rnti, share in blocks_of.items():
            # The gNB rounds down, and a float32 may be a little short.
            message.ue_weights.add(rnti=rnti, weight=min((share + 1 / 64) / blocks, 1.0))
        frame: bytes = message.SerializeToString()
        return frame


VERSIONS: dict[str, On5g | V2510] = {"on-5g": On5g(), "25.10": V2510()}


def _parse(name: str, frame: bytes) -> Any:
    try:
        return _MESSAGES[name].FromString(frame)
    except DecodeError:
        raise TestbedError("a frame is no EdgeRIC report of this version") from None


def _declare() -> dict[str, Any]:
    file = FileDescriptorProto(name="edgeric.proto", syntax="proto3")
    for name, fields in SCHEMA.items():
        message = file.message_type.add(name=name)
        for field_name, (number, declared) in fields.items():
            kind = declared.removesuffix("[]")
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_OPTIONAL if kind == declared else field.LABEL_REPEATED
            if kind in SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
    return GetMessages([file], DescriptorPool())


_MESSAGES = _declare()
