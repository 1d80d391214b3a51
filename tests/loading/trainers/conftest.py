"""Each trainer runs in processes of its own, which try many settings and write down what every rank was given."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest
from launching import run_together
from samples import numbered


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    def launch(job, *arguments, needs, ranks=0, **variables):
        """With `ranks`, as torchrun would start it. Gives the store, and each setting's results by rank."""
        for name in needs:
            if not importlib.util.find_spec(name):
                pytest.skip(f"{name} is not installed")
        folder = tmp_path_factory.mktemp("job")
        store = numbered(folder / "store.h5", 47)
        command = [sys.executable, Path(__file__).with_name(job), *arguments]
        run_together(command, ranks, variables, folder)
        results = [json.loads(path.read_text()) for path in sorted(folder.glob("rank*.json"))]
        return store, {setting: [each[setting] for each in results] for setting in results[0]}

    return launch
