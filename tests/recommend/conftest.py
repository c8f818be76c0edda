import pytest
from typer.testing import CliRunner

from slotwise.cli.main import build_app


@pytest.fixture(scope="session")
def recommend():
    """Runs the command in this process, and returns what it printed."""
    app = build_app()
    return lambda *arguments: (
        CliRunner().invoke(app, ["recommend", *map(str, arguments)], catch_exceptions=False).stdout
    )
