from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import cell
from support import Shell

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Find a file of outside data, which is kept beside the project and never in it."""

    def find(name):
        path = Path(__file__).resolve().parents[2] / "shared" / name
        if not path.exists():
            pytest.skip(f"the outside data ../shared/{name} is absent")
        return path

    return find


@pytest.fixture
def sh(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    shell.stop_children()


@pytest.fixture
def store(tmp_path):
    """Where a behaviour test keeps its cells."""
    return str(tmp_path / "store")


@pytest.fixture
def node(store):
    with cell.open(store) as opened:
        yield opened
