import pytest
from typer.testing import CliRunner

from slotwise.cli.main import build_app
from slotwise.controller.client.client import Client
from support.service import launch, start_service  # noqa: F401


@pytest.fixture(scope="module")
def ruled(tmp_path_factory):
    """A service with no learner, for a whole file. Tests keep apart by their cells' ids."""
    folder = tmp_path_factory.mktemp("ruled")
    with launch(folder, "--policy", "rule", "--local-socket", folder / "socket") as service:
        yield service


@pytest.fixture
def connect():
    clients = []

    def connect(service):
        clients.append(Client(getattr(service, "address", service), deadline_seconds=30))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def slotwise():
    """Runs a command in this process and returns what it printed. A user's error is raised."""

    def run(*arguments):
        result = CliRunner().invoke(build_app(), [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
