"""The open cells: whose they are, how many there may be, and when they are saved and closed."""

import asyncio
import re
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from grpc import StatusCode

from slotwise.controller.assembly import build_cell, policy_for
from slotwise.controller.core.cell import Cell, Mode
from slotwise.controller.core.messages import Weights
from slotwise.controller.core.plugins import find
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import InputError
from slotwise.controller.logs import BURST, log
from slotwise.controller.service.served import CellRecord, ServedCell, SharedPolicy
from slotwise.controller.service.store import CellStore
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.storage.archive import Archive
from slotwise.controller.storage.policy_file import starting_weights
from slotwise.controller.transport.access import Caller
from slotwise.controller.transport.channel import RefusedError
from slotwise.controller.transport.wire import CODECS

# A cell with long slots is idle only after it has missed this many.
IDLE_SLOTS = 10
# A program that has no stream keeps its cell for this long after each call: both together.
LEASE_SLOTS, LEASE_SECONDS = 1.5, 2.0
# Upkeep lets reports in after this much work. It reads a cell's notices in one pass of so many, and logs each at most
# once in this time, since some come and go.
WORK_SECONDS, NOTICE_PASSES, NOTICE_SECONDS = 100e-6, 8, 600.0
# Beside its slices or services, what an admin may change in a cell. The rest are facts that only the caller knows.
PREFERENCES = {"shortfall_cost", "sample_price_blocks", "policy_group"}


class Cells:
    def __init__(self, settings: ServiceSettings, expect: Callable[[int, int], None] = lambda *_: None) -> None:
        """`expect` is told how many slices and services there will be, and the delay, before a cell is built."""
        self.open: dict[str, ServedCell] = {}
        self.policies: dict[str, SharedPolicy] = {}
        self.streams = 0
        self.expired = 0
        self.store = CellStore(settings.state_dir, settings.plane)
        self._settings = settings
        self._units = self._passes = 0
        self._expect = expect
        # Open streams, by owner and instance.
        self._streams: Counter[tuple[str, str]] = Counter()
        self._mode_for_all: Mode | None = None
        # The cells whose mode was set after that.
        self._excepted: set[str] = set()
        chosen = {problem: policy_for(problem, settings) for problem in CODECS}
        # This also loads the policies' modules, which the first cell would otherwise wait for.
        classes = [find(f"{problem}_policies", name.partition(":")[0]) for problem, name in chosen.items()]
        for policy, name in zip(classes, chosen.values()):
            if hasattr(policy, "check_argument"):
                policy.check_argument(name.partition(":")[2])
        self.learns = any(hasattr(policy, "trainer") for policy in classes)
        if settings.intent and not self.learns:
            raise InputError(f"the policy {settings.policy} does not learn, so it can't follow an intent")
        self._starts = dict(starting_weights(path, chosen) for path in settings.start_from)
        # The service's own learner serves nobody else, and its state folder may move.
        default_name = f"{socket.gethostname()}:{settings.state_dir.resolve()}"
        self._controller = (settings.controller_name or default_name) if settings.learner else ""
        # Held by whatever changes the set of cells across an await.
        self._changing = asyncio.Lock()

    def find(self, cell_id: str, caller: Caller) -> ServedCell:
        served = self.open.get(cell_id)
        if served is None:
            raise RefusedError(StatusCode.NOT_FOUND, f"no cell {cell_id[:64]!r} is open")
        if not caller.admin:
            _require_owner(served.record, caller)
        return served

    @contextmanager
    def stream_of(self, holder: tuple[str, str]) -> Iterator[None]:
        """A program's cells are its own while it has a stream, and free as soon as the last has ended."""
        if self.streams >= self._settings.max_streams:
            raise RefusedError(StatusCode.RESOURCE_EXHAUSTED, f"the service has its max_streams, {self.streams}")
        self.streams += 1
        self._streams[holder] += 1
        try:
            yield
        finally:
            self.streams -= 1
            self._streams[holder] -= 1
            if not self._streams[holder]:
                del self._streams[holder]
                for served in self.open.values():
                    if served.holder == holder:
                        served.disconnected_at = time.monotonic()

    async def open_cell(self, spec: CellSpec, caller: Caller) -> ServedCell:
        async with self._changing:
            served, holder = self.open.get(spec.cell_id), (caller.name, caller.instance)
            known = served.record if served else await self._read_record(spec.cell_id)
            if known:
                _require_owner(known, caller)
            if served and served.holder != holder:
                self._require_free(served)
            record = CellRecord(caller.name, spec, None, self._mode_for_all)
            if known and known.mode and (record.mode is None or spec.cell_id in self._excepted):
                record.mode = known.mode
            # Comparing large descriptions takes too long for the event loop.
            reopens = await asyncio.to_thread(_is_reopening, known, spec) if known else False
            if known and reopens:
                record.opened, record.changed, record.policy_id = known.opened, known.changed, known.policy_id
            if not served or served.record.spec is not record.spec or served.record.owner != caller.name:
                served = await self._install(record, known)
            served.record, served.holder, served.seen_at = record, holder, time.monotonic()
            served.restart()
            if not known or _stored(known) != _stored(record):
                self.store.save_record(record)
            log.info("cell_opened", {"cell": spec.cell_id, "owner": caller.name, "version": served.cell.policy_version})
            return served

    async def update(self, spec: CellSpec, caller: Caller) -> ServedCell:
        async with self._changing:
            record = self.find(spec.cell_id, caller).record
            free = PREFERENCES | {CODECS[spec.problem].units}
            if fixed := [name for name, was in record.spec if name not in free and was != getattr(spec, name, None)]:
                raise InputError(f"{', '.join(fixed)}: only the cell's caller can change this, by opening it again")
            served = await self._install(replace(record, changed=spec), record)
            log.info("cell_updated", {"cell": spec.cell_id, "by": caller.name})
        await self.store.save_record(served.record)
        return served

    async def roll_back(self, policy_id: str, weights: Weights) -> None:
        """Puts the weights live at once, in frozen cells too. A closed cell gets them when it opens."""
        async with self._changing:
            saved = self.store.save_rollback(policy_id, weights)
            if policy := self.policies.get(policy_id):
                if weights.version > policy.version:
                    policy.version, policy.weights = weights.version, weights
                for served in policy.members:
                    served.load(weights)
                    served.rollback_version = weights.version
                    await asyncio.sleep(0)
        await saved

    async def set_mode(self, cell_id: str, mode: Mode, caller: Caller) -> list[str]:
        """Of one cell; or with no id, of all that are open, and of any that open before the service stops."""
        async with self._changing:
            chosen = [self.find(cell_id, caller)] if cell_id else list(self.open.values())
            if cell_id:
                self._excepted.add(cell_id)
            else:
                self._mode_for_all, self._excepted = mode, set()
            for served in chosen:
                served.record.mode = served.cell.mode = mode
            log.info("mode_set", {"cell": cell_id, "mode": mode, "by": caller.name})
        for served in chosen:
            # The weights too, since a frozen cell must come back with those that it was frozen with.
            await asyncio.gather(self.store.save_progress(served), self.store.save_record(served.record))
        return [served.cell_id for served in chosen]

    async def close(self, cell_id: str, caller: Caller, release: bool) -> None:
        async with self._changing:
            record = await self._read_record(cell_id) if release and cell_id not in self.open else None
            if record is None:
                served = self.find(cell_id, caller)
                record = served.record
                await self._retire(served)
            elif not caller.admin:
                _require_owner(record, caller)
            if release:
                await self.store.save_record(CellRecord("", record.opened))
            log.info("cell_closed", {"cell": cell_id, "by": caller.name, "released": release})

    async def maintain(self) -> None:
        """Closes the cells that are idle, saves those that are due, and logs new notices."""
        self._passes += 1
        yielded_at = time.monotonic()
        for index, served in enumerate(list(self.open.values()), self._passes):
            if time.monotonic() - yielded_at > WORK_SECONDS:
                await asyncio.sleep(0)
                yielded_at = time.monotonic()
            now = time.monotonic()
            if index % NOTICE_PASSES == 0:
                _log_notices(served, now)
            if self._idle(served, now):
                async with self._changing:
                    if self.open.get(served.cell_id) is served and self._idle(served, now):
                        self.expired += 1
                        log.info("cell_expired", {"cell": served.cell_id})
                        await self._retire(served)
            elif self._is_due_to_save(served, now) and self.open.get(served.cell_id) is served:
                await self.store.save_progress(served)

    async def save_all(self) -> None:
        saves = [self.store.save_progress(served) for served in self.open.values() if served.reports]
        # The thread works in order, so this also waits for what was asked of it earlier.
        await asyncio.gather(*saves, self.store.run(lambda: None))

    def drop_if_unused(self, policy: SharedPolicy) -> None:
        """A cell that was rebuilt may have a newer policy under the same id, which stays."""
        if not policy.members and self.policies.get(policy.policy_id) is policy:
            del self.policies[policy.policy_id]

    def _idle(self, served: ServedCell, now: float) -> bool:
        silent = now - served.seen_at
        return silent > self._settings.idle_seconds and silent > IDLE_SLOTS * served.cell.spec.slot_seconds

    def _is_due_to_save(self, served: ServedCell, now: float) -> bool:
        if served.saved_as_trusted and not served.cell.safety.policy_trusted:
            return True
        return now - served.saved_at >= self._settings.checkpoint_seconds and served.reports != served.reports_at_save

    def _require_free(self, served: ServedCell) -> None:
        reason = f"another program is driving the cell {served.cell_id!r}"
        if served.holder in self._streams:
            raise RefusedError(StatusCode.ALREADY_EXISTS, reason)
        left = served.seen_at + LEASE_SLOTS * served.cell.spec.slot_seconds + LEASE_SECONDS - time.monotonic()
        if left > 0 and served.seen_at > served.disconnected_at:
            raise RefusedError(StatusCode.ALREADY_EXISTS, f"{reason}; if it has ended, try again in {left:.1f} s")

    async def _read_record(self, cell_id: str) -> CellRecord | None:
        try:
            return await self.store.run(self.store.read_record, cell_id)
        except OSError as error:
            raise RefusedError(StatusCode.UNAVAILABLE, f"can't read the cell's state: {error.strerror}") from None

    async def _install(self, record: CellRecord, previous: CellRecord | None) -> ServedCell:
        """Builds the cell off the event loop, and swaps it for the one that is open, which decides until then."""
        settings, spec = self._settings, record.spec
        old = self.open.get(spec.cell_id)
        units = self._units + len(spec.unit_names) - (len(old.cell.spec.unit_names) if old else 0)
        if not old and len(self.open) >= settings.max_cells:
            raise RefusedError(StatusCode.RESOURCE_EXHAUSTED, f"the service has its max_cells, {settings.max_cells}")
        if units > settings.max_units:
            reason = f"the service would have {units} slices and services; its max_units is {settings.max_units}"
            raise RefusedError(StatusCode.RESOURCE_EXHAUSTED, reason)

        self._expect(units, spec.control_delay_slots)
        served = await self.store.run(self._build, record)
        await self.store.run(self._resume, served, previous, self.store.snapshot(old) if old else None)
        if old and old.policy_id != served.policy_id:
            self.store.save_progress(old)
            await asyncio.sleep(0)
        record.policy_id = served.policy_id
        if not previous or previous.policy_id != record.policy_id or previous.spec is not spec:
            # Before the record that points to it.
            self.store.save_progress(served)
            await asyncio.sleep(0)
        if old:
            served.holder, served.seen_at, served.disconnected_at = old.holder, old.seen_at, old.disconnected_at
            self._remove(old)
        self.open[spec.cell_id] = served
        self._units = units
        if served.cell.learning:
            group = f"{spec.policy_group}/{served.policy_id[:6]}" if spec.policy_group else spec.cell_id
            served.policy = self.policies.setdefault(served.policy_id, SharedPolicy(served.policy_id, group))
            served.policy.members.append(served)
        return served

    def _build(self, record: CellRecord) -> ServedCell:
        served = ServedCell(record, build_cell(record.spec, self._settings), self._controller)
        served.cell.mode = record.mode or self._settings.mode
        return served

    def _resume(self, served: ServedCell, previous: CellRecord | None, live: Archive | None) -> None:
        keeps_its_own = self.store.resume(served, previous, live) and served.cell.mode is Mode.FROZEN
        shared = None if keeps_its_own else self.policies.get(served.policy_id)
        if not served.weights and (
            weights := (shared and shared.weights) or self._starts.get(served.cell.spec.problem)
        ):
            served.load(weights)

    async def _retire(self, served: ServedCell) -> None:
        self._remove(served)
        await self.store.save_progress(served)

    def _remove(self, served: ServedCell) -> None:
        del self.open[served.cell_id]
        _release(served.cell)
        self._units -= len(served.cell.spec.unit_names)
        if policy := served.policy:
            policy.members.remove(served)
            if policy.joined:
                policy.leftover += served.cell.experience.collect()
            else:
                self.drop_if_unused(policy)


def _release(cell: Cell) -> None:
    if cell.release():
        asyncio.get_running_loop().call_soon(_release, cell)


def _log_notices(served: ServedCell, now: float) -> None:
    served.logged_at = {kind: at for kind, at in served.logged_at.items() if now - at < NOTICE_SECONDS}
    for notice in served.cell.notices()[:BURST]:
        if (kind := re.sub(r"[\d,.e+-]*\d", "", notice)) not in served.logged_at:
            served.logged_at[kind] = now
            log.warning("cell_notice", {"cell": served.cell_id, "notice": notice})


def _is_reopening(known: CellRecord, spec: CellSpec) -> bool:
    """Whether the caller describes the cell as before, and its reports will fit an admin's changes."""
    return known.opened == spec and known.spec.unit_names == spec.unit_names


def _stored(record: CellRecord) -> object:
    """What a record holds, with the descriptions by identity."""
    return record.owner, id(record.opened), id(record.changed), record.mode, record.policy_id


def _require_owner(record: CellRecord, caller: Caller) -> None:
    """A cell with no owner was released, or opened where no credentials were asked. There, all callers are one."""
    if record.owner and caller.name and record.owner != caller.name:
        raise RefusedError(StatusCode.PERMISSION_DENIED, f"the cell {record.opened.cell_id!r} is another caller's")
