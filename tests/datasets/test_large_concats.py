"""Concats that are built in a loop, or of stores that differ in size."""

import os
import pickle

import numpy as np
import pytest
from samples import assert_same, ids_of, numbered, read_all, write

import chunkstore
from chunkstore import DamageError, DataError, Field, Loader, StoreError, UsageError
from chunkstore.datasets import contents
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


@pytest.mark.one_backend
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


def make_parts(folder, suffix, compression="none"):
    """With a chunk for each image, chunks of several rows, tiles, and text, which is read store by store."""
    rng, paths = np.random.default_rng(0), []
    for number, count in enumerate((5, 0, 1, 7)):
        samples = {
            "image": rng.integers(0, 200, (count, 100, 100), np.uint16),
            "mask": rng.integers(0, 3, (count, 100, 100), np.uint8),
            "rows": rng.random((count, 500)),
            "id": np.arange(count) + 100 * number,
            "name": [f"{number} {row}" for row in range(count)],
        }
        fields = {name: Field(values.dtype, values.shape[1:]) for name, values in samples.items() if name != "name"}
        fields |= {"mask": Field("uint8", (100, 100), tile=(64, 64)), "name": Field("text")}
        paths.append(write(folder / f"{number}{suffix}", samples, fields, compression=compression))
    return paths


@pytest.mark.parametrize(("suffix", "compression"), [(".h5", "none"), (".zarr", "zstd")])
def test_a_loader_reads_stores_as_one_and_gives_what_they_hold(tmp_path, suffix, compression):
    paths = make_parts(tmp_path, suffix, compression)
    stored = {sample["id"]: sample for path in paths for sample in read_all(path)}
    subset = chunkstore.open(paths[3]).subset([6, 0, 6])
    for parts, preload in ((paths, False), (paths, True), ([subset, paths[0]], False)):
        joined = chunkstore.concat(parts)
        for steps, window in (([], np.s_[:, :]), ([CenterCrop(10)], np.s_[45:55, 45:55])):
            fields = ["image", "id", "name"] if steps else None
            loader = Loader(joined, 4, True, fields=fields, transforms=steps, preload=preload)
            batches = list(loader)
            assert {"image", "id"} <= contents(loader.dataset)[0]._merged.keys()
            assert sorted(ids_of(batches)) == sorted(joined.column("id"))
            for batch in batches:
                for row, sample in enumerate(map(stored.get, batch["id"])):
                    expected = sample | {"image": sample["image"][window]}
                    assert all(np.array_equal(batch[name][row], expected[name]) for name in batch)


@pytest.mark.parametrize(("suffix", "steps"), [(".h5", []), (".zarr", [CenterCrop(100)])])
def test_stores_read_as_one_still_name_their_damage_and_notice_changes(tmp_path, suffix, steps):
    paths = make_parts(tmp_path, suffix)
    files = [path if path.is_file() else next(path.glob("image/c/0/0/0")) for path in (paths[2], paths[3])]
    samples, image = read_all(paths[0]), read_all(paths[3])[2]["image"]
    files[1].write_bytes(files[1].read_bytes().replace(image.tobytes(), image[::-1].tobytes()))
    with pytest.raises(DamageError, match=rf"3\{suffix}: field 'image' is damaged at sample 2"):
        list(Loader(chunkstore.concat(paths), 13, fields=["image"], transforms=steps))

    loader = Loader(chunkstore.concat(paths[:3]), 6, fields=["image", "id"], transforms=steps)
    before = list(loader)
    write(paths[0], samples, mode="a")
    assert_same(list(loader), before)
    os.truncate(files[0], 5000)
    with pytest.raises(StoreError, match=rf"2\{suffix}.*(cut short|has changed)"):
        list(loader)
