import os

import pytest
from serving import Faulty

from benchmarks.server import FileServer


@pytest.fixture(autouse=True)
def no_cloud_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def server(tmp_path):
    pytest.importorskip("obstore")
    with FileServer(tmp_path, handler=Faulty).running() as server:
        server.fault, server.requests = lambda request: None, []
        yield server
