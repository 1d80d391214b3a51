"""`make test-lowest` installs exactly the oldest versions that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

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
