import os
import socket
import subprocess
import time
import urllib.request

import pytest
from serving import KEY, SECRET, Faulty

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


@pytest.fixture(scope="session")
def s3(program, tmp_path_factory):
    """The options for an S3 server that has the bucket `data`."""
    pytest.importorskip("obstore")
    root = tmp_path_factory.mktemp("minio")
    (root / "data").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        address, console = (f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second))
    settings = {
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "HOME": str(root.parent),
    }
    command = [program("minio"), "server", "--address", address, "--console-address", console, root]
    with subprocess.Popen(
        command, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            deadline = time.monotonic() + 60
            while True:
                try:
                    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                        f"http://{address}/minio/health/cluster"
                    ).close()
                    break
                except OSError:
                    assert time.monotonic() < deadline and process.poll() is None
                    time.sleep(0.1)
            yield {
                "endpoint": f"http://{address}",
                "access_key_id": KEY,
                "secret_access_key": SECRET,
                "region": "us-east-1",
                "client_options": {"allow_http": True},
            }
        finally:
            process.kill()
