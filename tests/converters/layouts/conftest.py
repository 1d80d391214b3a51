import pytest


@pytest.fixture
def store_path(tmp_path):
    """A layout only lists samples, so one backend serves for all its tests."""
    return tmp_path / "store.h5"
