import shutil

import pytest

from faults import wreckage


@pytest.fixture(scope="session")
def sound(tmp_path_factory):
    return wreckage.build(tmp_path_factory.mktemp("sound") / "store")


@pytest.fixture(scope="session")
def truth(sound):
    return wreckage.answers(sound)


@pytest.fixture
def victim(sound, tmp_path):
    """A copy of the sound store, at the path that `sh` uses."""
    return shutil.copytree(sound, tmp_path / "store")
