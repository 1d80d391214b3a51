"""Concats that are built in a loop, or of stores that differ in size."""

import pickle

import numpy as np
import pytest
from samples import assert_same, ids_of, numbered, write

import chunkstore
from chunkstore import DataError, Field, Loader, UsageError
from chunkstore.transforms import CenterCrop


def test_joining_in_a_loop_of_400_gives_one_flat_dataset(tmp_path):
    joined = part = chunkstore.open(numbered(tmp_path / "a.h5", 3))
    for _ in range(399):
        joined = chunkstore.concat([joined, part])
    assert ids_of(Loader(pickle.loads(pickle.dumps(joined)), 500)) == [0, 1, 2] * 400


def test_classes_of_a_nested_concat_keep_their_names(tmp_path):
    lists = [["a", "b"], ["c", "a"], ["d", "c"]]
    first, *rest = (
        write(tmp_path / f"{at}.h5", {"label": np.arange(2)}, {"label": Field("int64", classes=classes)})
        for at, classes in enumerate(lists)
    )
    joined = chunkstore.concat([first, chunkstore.concat(rest)])
    assert [joined.fields["label"].classes[label] for label in joined[:]["label"]] == [*"abcadc"]


def test_views_that_nest_too_deeply_are_refused_and_all_others_work(tmp_path):
    joined = part = chunkstore.open(numbered(tmp_path / "a.h5", 3))
    with pytest.raises(UsageError, match="call concat once"):
        for _ in range(400):
            joined = chunkstore.concat([joined, part]).subset([2, 1, 0])
    assert sorted(ids_of(Loader(pickle.loads(pickle.dumps(joined)), 2))) == [0, 1, 2]


def test_two_fixed_sizes_join_as_a_ragged_field(store_path, tmp_path):
    rng = np.random.default_rng(0)
    small, large = (rng.integers(0, 255, (3, *size, 3), np.uint8) for size in ((4, 6), (8, 6)))
    paths = [
        write(path, {"image": images, "boxes": np.ones((3, count, 4))})
        for path, images, count in ((store_path, small, 1), (tmp_path / "large.h5", large, 2))
    ]
    joined = chunkstore.concat(paths)
    assert [field.shape for field in joined.fields.values()] == [(None, 6, 3), (None, 4)]
    joined.save(tmp_path / "saved.zarr")
    for dataset in (joined, chunkstore.open(tmp_path / "saved.zarr")):
        assert_same([sample["image"] for sample in dataset], [*small, *large])
    (batch,) = Loader(joined, 6, fields=["image"], transforms=[CenterCrop(4)])
    assert_same(batch["image"], np.concatenate([small[:, :, 1:5], large[:, 2:6, 1:5]]))
    with pytest.raises(DataError, match=r"shape \(4, 6, 3\).*shape \(4, 6, 4\)"):
        rgba = write(tmp_path / "rgba.h5", {"image": np.zeros((1, 4, 6, 4), np.uint8)})
        chunkstore.concat([chunkstore.open(store_path, fields=["image"]), rgba])
