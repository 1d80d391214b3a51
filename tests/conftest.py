import functools
import gc
import importlib.metadata
import os
import runpy
import shutil
import sys
import threading
import time
import zlib
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from chunkstore.cli import main
from chunkstore.io.remote import fetcher
from chunkstore.loading import cursor
from converters import convert

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
ONE_BACKEND = ("tests/converters/", "tests/loading/")

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it asks the network for a newer release.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="every backend and kill point, and minutes of fuzzing")
    parser.addoption("--require-all", action="store_true", help="fail, instead of skipping, without data or programs")


def pytest_collection_modifyitems(config, items):
    """A test of something above the backends' common interface takes only one of them, which its name chooses.

    Such are the tests marked `one_backend`, and those in `ONE_BACKEND` that do not list values of `store_path`.
    """
    twins = defaultdict(list)
    for item in [] if config.getoption("--exhaustive") else items:
        names = [mark.args[0] for mark in item.iter_markers("parametrize")]
        takes_both = item.path.name == "test_loader.py" or any("store_path" in each for each in names)
        takes_one = item.get_closest_marker("one_backend") or (item.nodeid.startswith(ONE_BACKEND) and not takes_both)
        if takes_one and "store_path" in item.fixturenames:
            twins[item.nodeid.replace(item.callspec.params["store_path"], "", 1)].append(item)
    spare = {pair[zlib.crc32(name.encode()) % 2] for name, pair in twins.items() if len(pair) == 2}
    config.hook.pytest_deselected(items=list(spare))
    items[:] = [item for item in items if item not in spare]


def pytest_collection_finish():
    gc.freeze()  # Or each collection walks through all that torch and the other libraries have loaded.


@pytest.fixture(scope="session")
def exhaustive(request):
    return request.config.getoption("--exhaustive")


@pytest.fixture(scope="session")
def lacking(request):
    return pytest.fail if request.config.getoption("--require-all") else pytest.skip


@pytest.fixture(scope="session")
def shared(lacking):
    if not SHARED.is_dir():
        lacking("the public test data is not in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def program(lacking):
    return lambda name: shutil.which(name) or lacking(f"the program {name} is not installed")


@pytest.fixture(scope="session")
def torchvision():
    """Its compiled operators do not load beside torch's CPU build. No transform uses them, but two must be declared."""
    torch = pytest.importorskip("torch")
    if "torchvision" not in sys.modules and torch.__version__.endswith("+cpu"):
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    pytest.importorskip("torchvision.transforms.v2")
    return sys.modules["torchvision"]


@pytest.fixture(params=[".h5", ".zarr"])
def store_path(request, tmp_path):
    return tmp_path / f"store{request.param}"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


find_entry_points = functools.cache(importlib.metadata.entry_points)  # It reads a file of every installed package.


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command line in this process."""
    monkeypatch.setattr("chunkstore.cli.app.entry_points", find_entry_points)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["chunkstore", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit.value.code or 0, out=out, err=err)

    return run


@pytest.fixture(autouse=True)
def no_fsync(monkeypatch):
    """Only a power cut could tell the difference. The programs that tests start still sync."""
    monkeypatch.setattr(os, "fsync", lambda fd: None)


@pytest.fixture(autouse=True)
def no_earlier_loaders():
    """Loaders without a seed carry on from one another, and each test stands for a program of its own."""
    cursor._next_epochs.clear()


@pytest.fixture(autouse=True)
def no_leaked_threads(monkeypatch):
    for name in ("RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(fetcher, "IDLE_SECONDS", 0.02)
    yield
    deadline = time.monotonic() + 5
    while leaked := [thread for thread in threading.enumerate() if thread.name.startswith("chunkstore")]:
        assert time.monotonic() < deadline, f"threads were left running: {leaked}"
        if leaked[0].is_alive():
            leaked[0].join(0.03)
        if leaked[0].is_alive():  # Its owner may be garbage. Collecting that is slow, so it comes last.
            gc.collect()


@pytest.fixture(scope="session")
def drawn_cells(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["make_cells.py", str(folder / "cells")])
        runpy.run_path(str(ROOT / "examples/make_cells.py"))
    convert(folder / "cells", folder / "cells.h5")
    return folder


@pytest.fixture
def cells(drawn_cells, tmp_path, monkeypatch):
    """Works in a copy of a folder that holds the example's `cells/` and its store, `cells.h5`."""
    monkeypatch.chdir(shutil.copytree(drawn_cells, tmp_path, dirs_exist_ok=True))
    return tmp_path / "cells.h5"


@pytest.fixture(scope="module")
def client():
    """A Dask cluster of two worker processes."""
    distributed = pytest.importorskip("distributed")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        # By default, a worker that happens to be down again 15 seconds after it was killed never comes back.
        pytest.importorskip("dask.config").set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client
