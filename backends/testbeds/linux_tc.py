"""The testbed `linux-tc`: slices are HTB classes that the operator has made. Only their rates are changed.

Where every class borrows, what one leaves goes to the others, so the link is a `quota` cell. Otherwise it is `slicing`.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field

from slotwise.backends.testbeds.htb import LARGEST, NO_PARENT, Htb, HtbClass, Settings, at_rate, handle_of
from slotwise.backends.testbeds.sla_slices import SlaSlice, quota_spec
from slotwise.backends.testbeds.sliced import SlicedLink, within
from slotwise.controller.bridge.testbed import Description, SlotClock, TestbedError, growth
from slotwise.controller.errors import InputError, validated
from slotwise.controller.problems.quota.spec import QuotaAllocation, QuotaReport, QuotaSpec
from slotwise.controller.problems.slicing.spec import MAX_BLOCKS, MAX_SLICES, SlicingReport, SlicingSpec

ClassId = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{1,4}:[0-9a-fA-F]{1,4}$")]
# What a class with no blocks gets, since HTB refuses a rate of 0.
SHUT_BLOCKS = 0.25
USUAL_BLOCKS = 100
LEAST_BLOCKS_A_SLICE = 4
# The learner's connection needs acknowledgements and keepalives in slots that pay for no sample. So its class always
# has this share of the link, which is not among the cell's blocks.
STANDING_SHARE = 0.01


class TcSlice(SlaSlice):
    class_id: ClassId = Field(alias="class")


class TcLink(SlicedLink):
    interface: str = Field(min_length=1, max_length=15)
    slot_seconds: float = Field(0.02, ge=0.001, le=3600)
    # 0 stands for as many as there are full packets in a slot, up to USUAL_BLOCKS.
    blocks: int = Field(0, ge=0, le=MAX_BLOCKS)
    # 0 stands for the sum of the classes' rates, as they were found.
    link_bps: float = Field(0, ge=0, lt=8 * LARGEST)
    learning_class: ClassId | None = None
    slices: tuple[TcSlice, ...] = Field(min_length=1, max_length=MAX_SLICES)


class LinuxTc:
    spec: SlicingSpec | QuotaSpec

    def __init__(self, description: Description) -> None:
        link = validated(TcLink, description.table, description.source)
        self._names = [part.class_id for part in link.slices] + ([link.learning_class] if link.learning_class else [])
        self._handles = [handle_of(name) for name in self._names]
        if len(set(self._handles)) < len(self._handles):
            raise InputError(f"{description.source}: each slice, and learning, needs a class of its own")
        self._htb = Htb(link.interface)
        try:
            self._describe(link, description)
        except BaseException:
            self.close()
            raise
        self._clock = SlotClock(link.slot_seconds)
        self._learning_blocks = 0
        self._buffer_bytes = [1500.0] * len(link.slices)
        self._totals = {name: [0.0] * len(link.slices) for name in ("served_bytes", "lost_bytes", "lost_packets")}

    def _describe(self, link: TcLink, description: Description) -> None:
        try:
            self._classes = self._read_classes()
        except TestbedError as error:
            raise InputError(f"{error}; see `tc class show dev {link.interface}`") from None
        self._found: list[Settings] = []
        for name, handle, now in zip(self._names, self._handles, self._classes):
            if now.settings["level"] or now.settings["ceil"] == LARGEST:
                raise InputError(f"class {name} must be a leaf, with a ceiling below 34 Gbit/s")
            self._found.append(description.found.setdefault(f"{self._htb.index}/{handle:x}", now.settings))
        link_bps = link.link_bps or 8 * sum(found["rate"] for found in self._found)
        self._standing_rate = STANDING_SHARE * link_bps / 8 if link.learning_class else 0.0
        self._rate = rate = link_bps / 8 - self._standing_rate
        limits = self._htb.byte_limits()
        slices = [
            part.model_copy(update={"queue_limit_bytes": part.queue_limit_bytes or limits.get(handle) or None})
            for part, handle in zip(link.slices, self._handles)
        ]
        fixed = [
            part.class_id
            for part, found, now in zip(slices, self._found, self._classes)
            if found["ceil"] <= found["rate"] or now.parent == NO_PARENT
        ]
        blocks = link.blocks or (self._whole_packets(link, description.source) if fixed else USUAL_BLOCKS)
        self._block_rate = rate / blocks
        out_of_band = link.learning_out_of_band or not link.learning_class
        shared = link.model_copy(update={"link_bps": 8 * rate, "blocks": blocks, "learning_out_of_band": out_of_band})
        if not fixed:
            ceilings = [min(found["ceil"] / rate, 1.0) for found in self._found]
            self.spec = quota_spec(shared, slices, ceilings, description.source, reports=["lost_bytes"])
        elif any({"slas", "floor_share", "ceiling_share"} & part.model_fields_set for part in link.slices):
            raise InputError(
                f"{description.source}: SLAs and shares need classes that borrow, and class {fixed[0]} can't; "
                "give it a parent class, and a ceil above its rate"
            )
        else:
            self.spec = shared.cell_spec(slices, description.source, reports_loss=True, reports_block_bytes=True)

    def _whole_packets(self, link: TcLink, source: str) -> int:
        """A class waits out each packet at the rate at which it was sent, whatever rate it is given meanwhile.

        With blocks smaller than a packet, a slice that had few would stay shut for many slots.
        """
        blocks = min(int(self._rate * link.slot_seconds / self._htb.frame_bytes), USUAL_BLOCKS)
        if blocks < (least := min(LEAST_BLOCKS_A_SLICE * len(link.slices), USUAL_BLOCKS)):
            seconds = 1.05 * least * self._htb.frame_bytes / self._rate
            raise InputError(
                f"{source}: a slot carries only {blocks} full packets, too few to divide; "
                f"set slot_seconds to {seconds:.3g} or more, or give blocks if your packets are small"
            )
        return blocks

    def read(self) -> SlicingReport | QuotaReport | None:
        if not self._clock.tick():
            return None
        earlier, self._classes = self._classes, self._read_classes()
        spec, slot, count = self.spec, self._clock.slot, len(self.spec.slices)
        backlog = [each.queued_bytes for each in self._classes[:count]]
        served, lost = zip(*map(self._count, range(count), earlier, self._classes))
        rates = [each.settings["rate"] for each in self._classes]
        learning_blocks = self._learning_blocks
        if self._standing_rate:
            learning_blocks = max(round((rates[-1] - self._standing_rate) / self._block_rate), 0)
        if isinstance(spec, SlicingSpec):
            applied = within([rate / self._block_rate for rate in rates[:count]], spec.blocks)
            paid = min(learning_blocks, spec.blocks - sum(applied))
            return SlicingReport(slot, applied, backlog, served, paid, lost, block_bytes=[spec.block_bytes] * count)
        least = [rate / max(self._rate, sum(rates[:count])) for rate in rates[:count]]
        most = [min(each.settings["ceil"] / self._rate, 1.0) for each in self._classes[:count]]
        paid = min(learning_blocks, int((1 - sum(least)) * spec.blocks + 0.5))
        # A slot that a hold-up made longer would read as a higher rate.
        scale = spec.slot_seconds / self._clock.elapsed_seconds
        sent, dropped = ([scale * amount for amount in amounts] for amounts in (served, lost))
        return QuotaReport(slot, least, most, [0.0] * count, backlog, sent, paid, lost_bytes=dropped)

    def _count(self, index: int, before: HtbClass, now: HtbClass) -> tuple[float, float]:
        """The bytes that a class served and lost in the slot."""
        sent_bytes = growth(before.sent_bytes, now.sent_bytes)
        # The kernel counts drops in buffers, so their size is taken from the buffers around them.
        if buffers := growth(before.sent_buffers, now.sent_buffers) + now.queued_buffers:
            self._buffer_bytes[index] = (sent_bytes + now.queued_bytes) / buffers
        dropped = growth(before.dropped_buffers, now.dropped_buffers)
        lost_bytes = dropped * self._buffer_bytes[index]
        for totals, amount in zip(self._totals.values(), (sent_bytes, lost_bytes, dropped)):
            totals[index] += amount
        return sent_bytes, lost_bytes

    def apply(self, allocation: Sequence[int] | QuotaAllocation, learning_blocks: int) -> None:
        self._learning_blocks = learning_blocks
        shut, learning = SHUT_BLOCKS * self._block_rate, self._standing_rate + learning_blocks * self._block_rate
        if isinstance(allocation, QuotaAllocation):
            shares = zip(allocation.min_share, allocation.max_share)
            rates = [(least * self._rate or shut, most * self._rate if most < 1 else LARGEST) for least, most in shares]
        else:
            rates = [(blocks * self._block_rate or shut, LARGEST) for blocks in allocation]
        self._write([at_rate(found, *pair) for found, pair in zip(self._found, [*rates, (learning, LARGEST)])])

    def restore(self) -> None:
        self._learning_blocks = 0
        present = self._htb.classes(self._handles)
        for handle, found in zip(self._handles, self._found):
            if handle in present and present[handle].settings != found:
                self._htb.change(handle, present[handle].parent, found)

    def figures(self) -> Mapping[str, Sequence[float]]:
        backlog = [each.queued_bytes for each in self._classes[: len(self.spec.slices)]]
        return {"backlog_bytes": backlog, **{f"{name}_total": totals for name, totals in self._totals.items()}}

    def close(self) -> None:
        self._htb.close()

    def _read_classes(self) -> list[HtbClass]:
        present = self._htb.classes(self._handles)
        if missing := [name for name, handle in zip(self._names, self._handles) if handle not in present]:
            raise TestbedError(f"the interface has no HTB class {', '.join(missing)}")
        return [present[handle] for handle in self._handles]

    def _write(self, wanted: Sequence[Settings]) -> None:
        """Shrinks before it grows, so that the rates never add up to more than the link."""
        changes = [each for each in zip(self._handles, self._classes, wanted) if each[1].settings != each[2]]
        for handle, now, settings in sorted(changes, key=lambda each: each[2]["rate"] - each[1].settings["rate"]):
            self._htb.change(handle, now.parent, settings)
