"""No stored sample is in two parts, and none changes its part after an append."""

import shutil

import h5py
import numpy as np
import pytest
from samples import numbered, save_png, write

import chunkstore
from chunkstore import DataError, Field, UsageError
from chunkstore.datasets import dealing
from converters import convert

WAYS = [{}, {"stratify": "label"}, {"group": "patient"}, {"stratify": "label", "group": "patient"}]
FIELDS = {"id": Field("int64"), "label": Field("int64"), "patient": Field("text"), "split": Field("text")}


def add(path, start, count):
    """Later samples bring new classes and patients that sort first, and more of the earlier patients."""
    ids, rng = np.arange(start, start + count), np.random.default_rng(start)
    columns = {
        "id": ids,
        "label": rng.integers(-(start > 0), 4, count),
        "patient": [f"{9999 - each}" for each in rng.integers(0, (start + count) // 3 + 1, count)],
        "split": ["test" if each % 7 == 3 else "train" for each in ids],
    }
    return write(path, columns, FIELDS, mode="a")


def sides(parts):
    pairs = {(each, side) for side, part in enumerate(parts) for each in part.column("id").tolist()}
    assert len(dict(pairs)) == len(pairs), "a sample is in two parts"
    return dict(pairs)


def assert_groups_apart(parts):
    patients = [set(part.column("patient")) for part in parts]
    assert sum(map(len, patients)) == len(set().union(*patients))


@pytest.mark.parametrize(
    "view",
    [
        lambda dataset: dataset.repeat(8),
        lambda dataset: dataset.tiles(4),
        lambda dataset: dataset.tiles(4).repeat(2).subset(slice(0, -3)),
        lambda dataset: dataset.subset([*range(20), 3, 3, 19, 0]),
        lambda dataset: chunkstore.concat([dataset, dataset.subset(slice(5, None)).repeat(2)]),
    ],
)
@pytest.mark.one_backend
def test_repeats_and_tiles_go_where_their_stored_sample_does(store_path, view):
    dataset = chunkstore.open(numbered(store_path, 20))
    parts = view(dataset).split([0.75, 0.25], seed=3)
    assert sides(parts) == sides(dataset.split([0.75, 0.25], seed=3))
    assert sum(map(len, parts)) == len(view(dataset))
    folds = view(dataset).folds(4)
    assert all(len(sides(pair)) == 20 for pair in folds)
    assert np.bincount(list(sides(validation for _, validation in folds).values())).tolist() == [5] * 4


def test_counts_of_repeats_are_met_and_a_few_stored_samples_fill_every_part(tmp_path):
    dataset = chunkstore.open(numbered(tmp_path / "a.h5", 20))
    assert list(map(len, dataset.repeat(8).split([128, 32]))) == [128, 32]
    assert list(map(len, dataset.subset([0, 1, 2]).repeat(10).split([0.9, 0.1]))) == [20, 10]
    with pytest.raises(DataError, match="3 stored samples cannot fill 5 parts"):
        dataset.subset([0, 1, 2]).tiles(2).folds(5)


def test_one_store_is_known_under_another_name_and_after_a_change(tmp_path):
    path = add(tmp_path / "a.h5", 0, 40)
    before = chunkstore.open(shutil.copy(path, tmp_path / "copy.h5"), split="all")
    after = chunkstore.open(add(path, 40, 10), split="all")
    assert sides(chunkstore.concat([before, after]).split([0.5, 0.5])) == sides(after.split([0.5, 0.5]))
    chunkstore.update(path, {"patient": list(map(str, range(50)))}, replace=True)
    with pytest.raises(DataError, match="different values of 'patient'; split first"):
        chunkstore.concat([after, chunkstore.open(path, split="all")]).split([0.5, 0.5], group="patient")


def test_other_tools_stores_are_told_apart_by_file_and_array(tmp_path):
    for number, name in enumerate("ab"):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["one"], file["two"] = np.arange(40).reshape(2, 20) + 40 * number
    chosen = [("a", "one"), ("a", "two"), ("b", "one"), ("a", "/one")]
    joined = chunkstore.concat(chunkstore.open(tmp_path / f"{name}.h5", fields={"id": path}) for name, path in chosen)
    alone = chunkstore.open(numbered(tmp_path / "alone.h5", 60))
    assert sides(joined.split([0.5, 0.5])) == sides(alone.split([0.5, 0.5]))


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    """A store's samples after each append and update, by the argument `split`."""
    path, length, stages = tmp_path_factory.mktemp("growing") / "a.h5", 0, {"all": [], "train": []}
    for count in (600, 60, 1, 1, 300):
        add(path, length, count)
        length += count
        chunkstore.update(path, {"id": np.arange(length)}, replace=True)
        for split, datasets in stages.items():
            datasets.append(chunkstore.open(path, split=split, preload=True))
    return stages


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("split", ["all", "train"])
def test_appends_and_updates_move_no_sample_and_restore_the_shares(stages, way, split):
    shares, known, known_folds = np.array([0.7, 0.2, 0.1]), {}, {}
    for dataset in stages[split]:
        parts, folds = dataset.split(shares, 5, **way), [part for _, part in dataset.folds(3, 5, **way)]
        assert known.items() <= (known := sides(parts)).items()
        assert known_folds.items() <= (known_folds := sides(folds)).items()
        assert np.abs(list(map(len, parts)) - shares * len(dataset)).max() <= (10 if "group" in way else 1.5)
        if "group" in way:
            assert_groups_apart(parts)
            assert_groups_apart(folds)
        elif way:
            by_class = np.array([np.bincount(part.column("label") + 1, minlength=5) for part in parts])
            assert np.abs(by_class - np.outer(shares, by_class.sum(axis=0))).max() < 2


@pytest.mark.parametrize("way", WAYS[:2], ids=str)
@pytest.mark.parametrize("balancing", [7, 10_000])
def test_counts_are_met_after_an_append(tmp_path, monkeypatch, way, balancing):
    monkeypatch.setattr(dealing, "BALANCING_SAMPLES", balancing)
    before = sides(chunkstore.open(add(tmp_path / "a.h5", 0, 100), split="all").split([80, 20], **way))
    dataset = chunkstore.open(add(tmp_path / "a.h5", 100, 50), split="all")
    assert before.items() < sides(dataset.split([120, 30], **way)).items()
    for counts in ([120, 30], [149, 1], [51, 0, 99], [37, 38, 37, 38]):
        assert list(map(len, dataset.split(counts, **way))) == counts


def test_joined_stores_may_grow_in_any_order(tmp_path):
    paths, known = [add(tmp_path / "a.h5", 0, 200), add(tmp_path / "b.zarr", 200, 200)], [{} for _ in WAYS]
    for number, which in enumerate([None, 1, 0, 1, 0]):
        if which is not None:
            add(paths[which], 300 + 100 * number, 100)
        joined = chunkstore.concat(chunkstore.open(path, split="train") for path in paths)
        for way, earlier in zip(WAYS, known, strict=True):
            parts = joined.split([0.8, 0.2], **way)
            assert earlier.items() < sides(parts).items()
            earlier.update(sides(parts))
            assert len(parts[1]) / len(joined) == pytest.approx(0.2, abs=0.05 if "group" in way else 0.005)
            if "group" in way:
                assert_groups_apart(parts)


@pytest.mark.parametrize("way", [{"stratify": "label"}, {"group": "label"}], ids=str)
def test_a_joined_store_may_gain_a_class_that_another_has(tmp_path, way):
    def add_classes(name, start, classes):
        fields, ids = {"id": Field("int64"), "label": Field("int64", classes=classes)}, np.arange(start, start + 47)
        return write(tmp_path / name, {"id": ids, "label": ids % len(classes)}, fields, mode="a")

    paths = [add_classes("a.h5", 0, ["cat"]), add_classes("b.h5", 100, ["cat", "dog", "elk", "fox", "owl"])]
    before = sides(chunkstore.concat(paths).split([0.6, 0.4], **way))
    add_classes("a.h5", 200, ["bat", "fox", "owl"])
    assert before.items() < sides(chunkstore.concat(paths).split([0.6, 0.4], **way)).items()


def test_a_store_that_grew_by_single_samples_splits_evenly(tmp_path):
    for number in range(20):
        sample = {"id": number, "label": number % 2, "patient": str(number)}
        path = write(tmp_path / "a.h5", [sample], mode="a")
    for way in WAYS[1], WAYS[3]:
        parts = chunkstore.open(path).split([0.5, 0.5], **way)
        assert [np.bincount(part.column("label")).tolist() for part in parts] == [[5, 5], [5, 5]]


@pytest.mark.one_backend
def test_a_conversion_that_appends_moves_no_sample(store_path, tmp_path):
    def add_files(name, count):
        for number in range(count):
            save_png(tmp_path / name / f"class{number % 3}" / f"{name}{number}.png", np.zeros((2, 2), "uint8"))
        convert(tmp_path / name, store_path, append=store_path.exists())
        with chunkstore.open(store_path) as dataset:
            return [set(part.column("path")) for part in dataset.split([0.7, 0.3], stratify="label")]

    assert all(before < after for before, after in zip(add_files("a", 30), add_files("b", 10), strict=True))


@pytest.mark.parametrize("split", ["all", "train"])
def test_copies_split_as_their_source_does(tmp_path, split):
    for start, count in ((0, 100), (100, 30), (130, 20)):
        path = add(tmp_path / "a.h5", start, count)
    dataset = chunkstore.open(path, split=split)
    dataset.save(tmp_path / "saved.zarr")
    convert(path, tmp_path / "converted.h5", split=None if split == "all" else split)
    for copy in ("saved.zarr", "converted.h5"):
        copied = chunkstore.open(tmp_path / copy, split="all")
        for way in WAYS:
            assert sides(copied.split([0.8, 0.2], **way)) == sides(dataset.split([0.8, 0.2], **way))


def test_two_indices_are_refused(tmp_path):
    dataset = chunkstore.open(numbered(tmp_path / "a.h5", 3))
    with pytest.raises(UsageError, match=r'write dataset\[\[0, 1\]\] for several, or dataset\[0\]\["image"\]\[1\]'):
        dataset[0, 1]
    assert dataset[[0, 1]]["id"].tolist() == [0, 1] and dataset[0]["image"][1].shape == (8,)
