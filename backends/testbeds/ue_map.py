"""Which slice each UE is in. A gNB's reports don't say, and a UE that attaches again has a new RNTI."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Annotated

from pydantic import Field

from slotwise.backends.testbeds.sliced import RealSlice
from slotwise.controller.errors import InputError
from slotwise.controller.logs import log

# A UE may be missing from a few reports, as in uplink slots. Attaching again takes longer than this.
GONE_SECONDS = 0.05


class UeSlice(RealSlice):
    # UEs that are always in this slice.
    rntis: tuple[Annotated[int, Field(ge=1, le=0xFFFF)], ...] = ()
    # How many others it takes, in the order in which they attach. A seat is free again when its UE has gone.
    seats: int = Field(0, ge=0)
    # Whether it takes the UEs that are left. If no slice says so, the last does.
    default: bool = False


class UeMap:
    def __init__(self, slices: Sequence[UeSlice], slot_seconds: float, source: str) -> None:
        # The slice of each UE that is attached.
        self.slice_of: dict[int, int] = {}
        self._slices = slices
        self._listed = {rnti: index for index, part in enumerate(slices) for rnti in part.rntis}
        if twice := [rnti for rnti, count in Counter(r for part in slices for r in part.rntis).items() if count > 1]:
            raise InputError(f"{source}: the RNTI {twice[0]:#x} is listed twice")
        defaults = [index for index, part in enumerate(slices) if part.default] or [len(slices) - 1]
        if len(defaults) > 1:
            raise InputError(f"{source}: only one slice can be the default")
        self._default = defaults[0]
        if empty := [part for i, part in enumerate(slices) if not (part.rntis or part.seats or i == self._default)]:
            raise InputError(f"{source}: no UE can come into the slice {empty[0].name!r}; give it rntis or seats")
        self._gone_reports = math.ceil(GONE_SECONDS / slot_seconds)
        self._missed: dict[int, int] = {}

    def update(self, rntis: Collection[int]) -> list[int]:
        """Take in the UEs of one report. Returns those that are now taken to have gone."""
        known = self.slice_of
        if known.keys() == rntis and not self._missed:
            return []
        self._missed = {rnti: self._missed.get(rnti, 0) + 1 for rnti in known if rnti not in rntis}
        gone = [rnti for rnti, missed in self._missed.items() if missed >= self._gone_reports]
        for rnti in gone:
            del self._missed[rnti]
            log.info("ue_left", {"rnti": f"{rnti:#x}", "slice": self._slices[known.pop(rnti)].name})
        # The gNB hands out RNTIs in rising order.
        for rnti in sorted(set(rntis) - known.keys()):
            known[rnti] = self._listed[rnti] if rnti in self._listed else self._free_seat()
            log.info("ue_joined", {"rnti": f"{rnti:#x}", "slice": self._slices[known[rnti]].name})
        return gone

    def counts(self) -> list[int]:
        counts = Counter(self.slice_of.values())
        return [counts[index] for index in range(len(self._slices))]

    def _free_seat(self) -> int:
        taken = Counter(index for rnti, index in self.slice_of.items() if rnti not in self._listed)
        return next((index for index, part in enumerate(self._slices) if taken[index] < part.seats), self._default)
