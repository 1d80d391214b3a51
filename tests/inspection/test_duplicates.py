"""`inspect --stats` finds identical images."""

import json

import h5py
import numpy as np
import pytest
from samples import numbered, write

from chunkstore import Field


@pytest.mark.one_backend
def test_identical_images_are_counted_with_their_splits_and_labels(store_path, cli):
    ones, twos = np.ones((2, 6), "uint8"), np.full((2, 6), 2, "uint8")
    batch = {
        "image": [ones, twos, ones.reshape(3, 4), twos, ones, twos],
        "label": [0, 1, 1, 1, 1, 1],
        "split": ["train", "train", "test", "test", "train", "train"],
        "path": list("abcdef"),
    }
    fields = {"image": Field("uint8", (None, None)), "label": Field("int64"), "split": Field("text")}
    write(store_path, batch, fields | {"path": Field("text")})
    found = json.loads(cli("inspect", store_path, "--stats", "--json").out)["duplicates"]
    assert (found["samples"], found["groups"]) == (5, 2)
    assert found["across_splits"]["example"] == [1, 3, 5] and found["different_labels"]["label"]["example"] == [0, 4]
    shown = cli("inspect", store_path, "--stats").out
    assert "different splits: 3 samples in 1 group, such as b, d" in shown and "different labels in label" in shown


def test_distinct_images_are_said_to_be_so(tmp_path, cli):
    assert "Identical images: none" in cli("inspect", numbered(tmp_path / "a.h5", 3), "--stats").out


def test_another_tools_largest_stack_is_compared(tmp_path, cli):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["x/frames"], file["label"] = np.ones((3, 4, 4)) * [[[1]], [[2]], [[1]]], [0, 0, 1]
    found = json.loads(cli("inspect", tmp_path / "other.h5", "--stats", "--json").out)["duplicates"]
    assert found["example"] == found["different_labels"]["label"]["example"] == [0, 2]


def test_a_missing_label_contradicts_none(tmp_path, cli):
    fields = {
        "image": Field("uint8", (2, 2)),
        "kind": Field("int64", classes=["a", "b"]),
        "label": Field("float64"),
        "category": Field("int16", nodata=-9),
    }
    batch = {"image": np.ones((2, 2, 2), "uint8"), "kind": [1, -1], "label": [np.nan, 0.5], "category": [-9, 3]}
    found = json.loads(cli("inspect", write(tmp_path / "a.h5", batch, fields), "--stats", "--json").out)["duplicates"]
    assert (found["groups"], found["different_labels"]) == (1, {})
