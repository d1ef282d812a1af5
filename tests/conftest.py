import compileall
import gc
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import cell
import postgres
from support import ROOT, Shell, sized

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_sessionstart():
    # A shell ignores Ctrl-C in what it starts in the background, and the tests' own processes would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The source is compiled once, as by an install. Under PYTHONDONTWRITEBYTECODE, every process would do it again.
    for folder in ("model", "rune", "engine", "node", "agent", "cli"):
        compileall.compile_dir(ROOT / folder, quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the test files import stays for good, so the garbage collector need not search it again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    """Leave the long tests to `make soak`. The agent reaches a store only through cell, so its PostgreSQL ones too."""
    if sized(False, True) or config.option.keyword:
        return

    def is_long(item):
        on_postgres = hasattr(item, "callspec") and item.callspec.params.get("store") == "postgres"
        return item.get_closest_marker("soak") or (on_postgres and item.path.parent.name == "agent")

    config.hook.pytest_deselected(items=[item for item in items if is_long(item)])
    items[:] = [item for item in items if not is_long(item)]


@pytest.fixture(scope="session")
def shared():
    """Find a file of outside data, which is kept beside the project and never in it."""

    def find(name):
        path = Path(__file__).resolve().parents[2] / "shared" / name
        if not path.exists():
            pytest.skip(f"the outside data ../shared/{name} is absent")
        return path

    return find


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """What is derived from a database must not land in the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def sh(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    shell.stop_children()


@pytest.fixture(scope="session")
def postgres_server():
    with postgres.running() as server:
        yield server


@pytest.fixture
def database(postgres_server):
    """The address of a database with no store in it."""
    return postgres_server.empty_database()


@pytest.fixture(params=["embedded", "postgres"])
def store(request, tmp_path):
    """Where a behaviour test keeps its cells: it runs once on each kind of store."""
    return str(tmp_path / "store") if request.param == "embedded" else request.getfixturevalue("database")


@pytest.fixture
def anywhere(sh, store):
    """`sh`, on each kind of store."""
    sh.store = store
    sh.environment["CELL_STORE"] = store
    return sh


@pytest.fixture
def node(store):
    with cell.open(store) as opened:
        yield opened
