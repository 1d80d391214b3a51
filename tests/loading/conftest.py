import tarfile
from pathlib import Path

import pytest


def pytest_generate_tests(metafunc):
    """Only `test_loader.py` is about what is read. For the others, one backend stands for both unless --exhaustive."""
    if "store_path" in metafunc.fixturenames:
        both = metafunc.config.getoption("--exhaustive") or metafunc.definition.path.name == "test_loader.py"
        metafunc.parametrize("store_path", [".h5", ".zarr"] if both else [".h5"], indirect=True)


@pytest.fixture
def store_path(request, tmp_path):
    return tmp_path / f"store{request.param}"


@pytest.fixture(scope="session")
def earlier(tmp_path_factory):
    """Stores, loader states and Lightning checkpoints that the releases wrote, with the batches of unbroken runs."""
    folder = tmp_path_factory.mktemp("earlier")
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / "checkpoints.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder
