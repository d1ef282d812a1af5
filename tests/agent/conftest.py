import pytest

import forking
import scripted


@pytest.fixture(scope="session")
def nursery():
    return forking.WITH_SDKS


@pytest.fixture
def model():
    with scripted.Model() as server:
        yield server


@pytest.fixture
def agent(tmp_path, nursery, model):
    """The command line in a workspace, with the scripted model set."""
    shell = forking.Forked(tmp_path, nursery)
    shell.environment |= model.variables()
    yield shell
    shell.stop_children()
