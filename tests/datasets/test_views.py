"""Joining, repeating and dividing datasets, none of which copies a sample."""

import numpy as np
import pytest
from samples import assert_same, every_kind, ids_of, numbered, plainly, write, write_every_kind

import chunkstore
from benchmarks.server import FileServer
from chunkstore import ChunkstoreError, Field, Loader
from chunkstore.transforms import CenterCrop


def test_local_and_remote_stores_of_every_kind_of_field_join(tmp_path):
    pytest.importorskip("obstore")
    near, far = write_every_kind(tmp_path / "a.h5", range(4)), write_every_kind(tmp_path / "b.zarr", range(4, 9))
    with FileServer(tmp_path).running() as server:
        dataset = chunkstore.concat([chunkstore.open(near).subset([0, 1, 2, 3]), f"{server.url}/{far.name}"])
        assert_same(dataset.__getitems__([8, 0, 5, 3]), [every_kind(each) for each in (8, 0, 5, 3)])
        assert len(dataset[[]]["name"]) == 0


def test_classes_are_matched_by_name_and_the_first_keeps_its_indices(tmp_path):
    def store(name, classes):
        fields = {
            "label": Field("int64", classes=classes),
            "labels": Field("int8", (None,), classes=classes),
            "image": Field("uint8", (None, 2)),
            "mask": Field("uint8", (None, 2), classes=classes),
        }
        samples = [{"label": n, "labels": [n, 0], "image": [[0, 0]], "mask": [[max(n, 0), 255]]} for n in (0, 1, -1)]
        return write(tmp_path / name, samples, fields)

    dataset = chunkstore.concat([store("a.h5", ["cat", "dog"]), store("b.zarr", ["owl", "cat"])])
    assert dataset.fields["label"].classes == ("cat", "dog", "owl")
    assert dataset.column("label").tolist() == [0, 1, -1, 2, 0, -1]
    assert dataset[4]["labels"].tolist() == [0, 2]
    assert (
        dataset[3]["mask"].tolist() == dataset.with_transforms([CenterCrop((1, 2))])[3]["mask"].tolist() == [[2, 255]]
    )


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"x": Field("uint16", (2,))}, "dtype uint8 in .*a.h5, but dtype uint16 in .*b.h5"),
        ({"x": Field("uint8", (3,))}, r"shape \(2,\).*shape \(3,\)"),
        ({"x": Field("uint8", (2,), classes=["a"])}, "no classes"),
        ({"x": Field("uint8", (2,)), "y": Field("text")}, r"has 'y'.*fields=\['x'\]"),
    ],
)
def test_fields_that_disagree_are_refused(tmp_path, other, message):
    paths = write(tmp_path / "a.h5", [], {"x": Field("uint8", (2,))}), write(tmp_path / "b.h5", [], other)
    with pytest.raises(ChunkstoreError, match=message):
        chunkstore.concat(paths)


def test_a_fixed_shape_joins_one_that_varies(tmp_path):
    fixed = write(tmp_path / "a.h5", {"x": np.ones((2, 3), "u1")})
    dataset = chunkstore.concat([fixed, write(tmp_path / "b.h5", [{"x": [7]}], {"x": Field("u1", (None,))})])
    assert [each.tolist() for each in dataset.column("x")] == [[1, 1, 1], [1, 1, 1], [7]]
    assert isinstance(dataset[:2]["x"], list)


def test_a_column_reads_no_other_field(tmp_path):
    store_path = tmp_path / "store.h5"
    with plainly(numbered(store_path, 5), "r+") as root:
        root["image"][3] = 0  # Damage, which any read of it would report.
    dataset = chunkstore.open(store_path).subset([3, 1])
    assert dataset.column("id").tolist() == [3, 1]
    with pytest.raises(chunkstore.DamageError):
        dataset.column("image")
    with pytest.raises(ChunkstoreError, match=r"dataset\.column\('id'\)"):
        dataset["id"]


@pytest.fixture
def patients(tmp_path):
    ids = np.arange(300)
    columns = {
        "id": ids,
        "label": (ids % 10 == 0).astype(int),
        "patient": [f"p{n // 7}" for n in ids],
        "score": ids / 2,
    }
    return write(tmp_path / "store.h5", columns)


def test_folds_validate_each_sample_once_and_keep_classes_even_and_groups_whole(patients):
    dataset = chunkstore.open(patients)
    for options in ({}, {"stratify": "label"}, {"group": "patient"}, {"stratify": "label", "group": "patient"}):
        folds = dataset.folds(5, seed=1, **options)
        assert sorted(np.concatenate([validation.indices for _, validation in folds])) == list(range(300))
        for train, validation in folds:
            assert sorted([*train.indices, *validation.indices]) == list(range(300)) and 49 <= len(validation) <= 70
            assert "group" not in options or not set(train.column("patient")) & set(validation.column("patient"))
            assert "stratify" not in options or abs(validation.column("label").sum() - 6) <= 2 * ("group" in options)
    with pytest.raises(ChunkstoreError, match="from 2 to the 300"):
        dataset.folds(1)


def test_splits_by_group_are_those_of_the_first_release(tmp_path):
    numbers = np.arange(40)
    dataset = chunkstore.open(write(tmp_path / "store.h5", {"label": numbers**2 % 5, "patient": numbers * 7 % 13}))
    for stratify, expected in ((None, "2002232003003"), ("label", "2000232230003")):
        parts = dataset.split([0.5, 0, 0.3, 0.2], 3, stratify, "patient")
        sides = {index: str(side) for side, part in enumerate(parts) for index in part.indices.tolist()}
        assert "".join(map(sides.get, range(13))) == expected


def test_weights_by_a_field_draw_each_class_equally_often(patients):
    drawn = np.concatenate([ids_of(Loader(patients, 300, weights="label", fields=["id"], seed=n)) for n in range(5)])
    assert 0.45 < np.mean(drawn % 10 == 0) < 0.55
    with pytest.raises(ChunkstoreError, match=r"weights=dataset\.column\('score'\)"):
        Loader(patients, weights="score")
    assert 0 not in ids_of(Loader(patients, 300, weights=chunkstore.open(patients).column("score")))


def test_samples_with_no_label_are_not_a_class_to_balance(tmp_path):
    path = write(tmp_path / "store.h5", {"id": [0, 1, -1] * 9}, {"id": Field("int64", classes=["a", "b"])})
    with pytest.warns(UserWarning, match="9 samples have no 'id'"):
        assert set(ids_of(Loader(path, 27, weights="id"))) == {0, 1}


@pytest.mark.parametrize(("compression", "shuffle"), [("none", False), ("none", True), ("zstd", True)])
def test_batches_of_large_images_that_are_planned_together_have_their_own(tmp_path, compression, shuffle):
    images = np.random.default_rng(0).integers(0, 2**16, (150, 130, 130), np.uint16)
    paths = [
        write(tmp_path / name, {"id": ids, "image": images[ids]}, compression=compression)
        for name, ids in zip(["a.h5", "b.zarr", "c.h5"], np.split(np.arange(150), [70, 140]), strict=True)
    ]
    loader = Loader(chunkstore.concat(paths), 16, shuffle, num_workers=2)
    for _ in range(3):  # Files are mapped only once they have been read for a while.
        batches = list(loader)
        assert [len(batch["id"]) for batch in batches] == [16] * 9 + [6]
        assert sorted(np.concatenate([batch["id"] for batch in batches])) == list(range(150))
        for batch in batches:
            assert_same(batch["image"], images[batch["id"]])
