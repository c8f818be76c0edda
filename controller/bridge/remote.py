"""A bridge's controller behind gRPC."""

from grpc import StatusCode

from slotwise.controller.client.client import Client
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.logs import log
from slotwise.controller.settings.network import ClientSettings
from slotwise.controller.transport.channel import RefusedError

# The rest of the slot is for reading the testbed and applying the decision.
DEADLINE_SLOTS = 0.8
LONGEST_DEADLINE_SECONDS = 2.0


class Remote:
    def __init__(self, spec: CellSpec, service: ClientSettings) -> None:
        """Raises RefusedError, unless the service is merely away: the cell is then opened when it comes."""
        self._client = Client(service, min(DEADLINE_SLOTS * spec.slot_seconds, LONGEST_DEADLINE_SECONDS))
        try:
            self.reopen(spec)
        except RefusedError:
            self._client.close()
            raise

    def reopen(self, spec: CellSpec) -> None:
        try:
            cell = self._client.open(spec)
        except RefusedError as error:
            if error.code is not StatusCode.UNAVAILABLE:
                raise
            log.warning("controller_away", {"reason": error})
            cell = self._client.open(spec, wait=False)
        self.allocate = cell.allocate

    @property
    def fault(self) -> str:
        return self._client.fault

    def idle(self) -> None:
        """The client's own threads do its chores."""

    def close(self) -> None:
        self._client.close()
