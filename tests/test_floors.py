"""`make test-lowest` installs exactly the oldest versions that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

import numpy as np
from samples import write

import chunkstore
from chunkstore.transforms import Cast

ROOT = Path(__file__).parents[1]


def find_versions(lines, operator):
    found = (re.match(rf"(\S+?){operator}([\d.]+?)(?:\.0)*(?:[,;]|$)", line) for line in lines)
    return {match[1]: match[2] for match in found if match}


def test_every_floor_is_the_version_that_is_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "torch" for line in lines]
    floors = find_versions(declared := project["dependencies"] + extras, ">=")
    assert len(floors) == len(declared)
    assert floors == find_versions((ROOT / "requirements/lowest.txt").read_text().splitlines(), "==")


def test_bfloat16_needs_only_ml_dtypes(store_path):
    """The other tests of `Cast` need torch, which `make test-lowest` does not install."""
    write(store_path, {"image": np.array([[[1.0, 1.005, 3.1]]], np.float32)})
    image = chunkstore.open(store_path).with_transforms([Cast({"image": "bfloat16"})])[0]["image"]
    assert image.dtype.name == "bfloat16" and image.astype(float).tolist() == [[1.0, 1 + 1 / 128, 3 + 6 / 64]]
