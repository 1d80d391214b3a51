import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def earlier(tmp_path_factory):
    """Stores, loader states and Lightning checkpoints that the releases wrote, with the batches of unbroken runs."""
    folder = tmp_path_factory.mktemp("earlier")
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / "checkpoints.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder
