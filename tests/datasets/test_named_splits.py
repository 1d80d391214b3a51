"""Choosing samples by the field `split`."""

import pickle

import h5py
import numpy as np
import pytest
from samples import ids_of, write

import chunkstore
from chunkstore import Field, Loader, UsageError
from chunkstore.fields import Table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def with_splits(path, splits, field=None, **options):
    fields, ids = {"id": Field("int64"), "split": field or Field("text")}, np.arange(len(splits))
    return write(path, {"id": ids, "split": splits}, fields, **options)


MIXERS = {
    "shuffle": lambda dataset: Loader(dataset, shuffle=True, fields=["id"]),
    "block": lambda dataset: Loader(dataset, shuffle="block"),
    "weights": lambda dataset: Loader(dataset, weights=np.ones(len(dataset))),
    "split": lambda dataset: dataset.split([0.5, 0.5]),
    "folds": lambda dataset: dataset.folds(2),
}
VIEWS = {
    "whole": lambda dataset: dataset,
    "subset": lambda dataset: dataset.subset([-1, 0, 1]),
    "repeat": lambda dataset: dataset.repeat(3),
    "tiles": lambda dataset: dataset.tiles(2),
    "concat": lambda dataset: chunkstore.concat([dataset.subset([0, 1]), dataset.subset([-1])]),
    "pickle": lambda dataset: pickle.loads(pickle.dumps(dataset.with_transforms([]))),
}


@pytest.fixture
def samples_read(monkeypatch):
    counts, read = [], Table.read
    monkeypatch.setattr(Table, "read", lambda self, rows, *rest: counts.append(len(rows)) or read(self, rows, *rest))
    return counts


@pytest.mark.parametrize("options", [{}, {"fields": ["id"]}, {"fields": ["id"], "preload": True}])
@pytest.mark.one_backend
def test_a_split_is_chosen_whichever_fields_are_read(store_path, options):
    with_splits(store_path, ["Train", "val", "Train", "test"])
    with chunkstore.open(store_path, split="train", **options) as dataset:
        assert pickle.loads(pickle.dumps(dataset))[:]["id"].tolist() == dataset.indices.tolist() == [0, 2]
        assert sorted(ids_of(Loader(dataset, shuffle=True))) == [0, 2]
    assert ids_of(Loader(store_path, shuffle=True, split="val", **options)) == [1]
    with chunkstore.open(store_path, **options) as dataset:
        assert ids_of(Loader(dataset.subset([3, 2, 1]), split="train")) == [2]


@pytest.mark.one_backend
def test_the_field_may_hold_classes(store_path):
    with_splits(store_path, np.array([1, 0, 1]), Field("int64", classes=["train", "val"]))
    assert ids_of(Loader(store_path, split="val")) == [0, 2]
    with pytest.raises(UsageError, match="no split 'test'; it has 'val', 'train'"):
        chunkstore.open(store_path, split="test")


@pytest.mark.parametrize(
    ("values", "field"),
    [(["left", "right"], Field("text")), (np.array([0, 1]), Field("int64")), ([{"a": 1}, "val"], Field("json"))],
)
@pytest.mark.one_backend
def test_a_field_of_that_name_with_another_meaning_disturbs_nothing(store_path, values, field):
    assert sorted(ids_of(Loader(with_splits(store_path, values, field), shuffle=True, fields=["id"]))) == [0, 1]
    with pytest.raises(UsageError, match="has no"):
        Loader(store_path, split="train")


@pytest.mark.parametrize(("name", "fields"), [("whole", None), *((name, ["id", "image"]) for name in VIEWS)], ids=str)
def test_training_samples_mix_with_held_out_ones_only_when_asked(tmp_path, name, fields):
    view, splits = VIEWS[name], ["train", "train", "train", "test", "val"]
    path = write(tmp_path / "a.h5", {"id": np.arange(5), "image": np.zeros((5, 4, 4), "uint8"), "split": splits})
    Loader(mixed := view(chunkstore.open(path, fields=fields)))
    chosen = [view(chunkstore.open(path, fields=fields, split=split)) for split in ("train", ["train", "val"], "all")]
    for mix in MIXERS.values():
        with pytest.raises(UsageError, match=r"would mix the splits 'train' and .*split='train'.*split='all'"):
            mix(mixed)
        for dataset in chosen:
            mix(dataset)


@pytest.mark.one_backend
def test_a_list_or_all_chooses_for_one_loader_alone(store_path):
    dataset = chunkstore.open(with_splits(store_path, ["train", "val", "test", "train"]))
    assert sorted(ids_of(Loader(dataset, shuffle=True, split=("train", "val")))) == [0, 1, 3]
    assert sorted(ids_of(Loader(dataset, shuffle=True, split="all"))) == [0, 1, 2, 3]
    assert sorted(ids_of(Loader(dataset.subset([1, 2]), shuffle=True))) == [1, 2]
    assert Loader(dataset, split="all").state_dict() == Loader(dataset).state_dict()
    with pytest.raises(UsageError, match="would mix"):
        Loader(dataset, shuffle=True)
    with pytest.raises(UsageError, match="no split 'extra'"):
        Loader(dataset, split=["train", "extra"])
    for odd in ([], 3, [1]):
        with pytest.raises(UsageError, match="a list of names"):
            Loader(dataset, split=odd)


@pytest.mark.parametrize(
    ("training", "held_out", "general"),
    [
        ("Training", "Testing", "test"),
        ("TRAIN", "valid", "val"),
        ("train2017", "val2017", "validation"),
        ("seg_train", "seg_test", "test"),
        ("trainval", "test-dev", "test"),
        ("Training", "PublicTest", "test"),
        ("trainset", "dev", "val"),
        ("imagesTr", "imagesTs", "test"),
        ("train", "hold-out", "test"),
    ],
)
def test_usual_spellings_are_understood(tmp_path, training, held_out, general):
    dataset = chunkstore.open(with_splits(tmp_path / "a.h5", [training, held_out, "contest"]))
    with pytest.raises(UsageError, match="would mix"):
        Loader(dataset, shuffle=True)
    assert ids_of(Loader(dataset, shuffle=True, split="train")) == [0]
    assert ids_of(Loader(dataset, split=general)) == [1]


def test_joined_stores_may_each_have_one_split_and_their_own_spelling(tmp_path):
    first, second = with_splits(tmp_path / "a.h5", ["train"] * 2), with_splits(tmp_path / "b.h5", ["Training", "test"])
    plain = write(tmp_path / "c.h5", {"id": np.arange(2)})
    both = chunkstore.concat([first, second])
    assert Loader(both, split="train").dataset.indices.tolist() == [0, 1, 2]
    parts = [chunkstore.open(path, fields=["id"]) for path in (plain, first)]
    chunkstore.concat(parts).folds(2)
    with pytest.raises(UsageError, match="would mix"):
        chunkstore.concat([*parts, chunkstore.open(second, fields=["id"], split="test")]).folds(2)
    chunkstore.concat([*parts, chunkstore.open(second, fields=["id"], split="all")]).folds(2)


@pytest.mark.one_backend
def test_one_test_sample_among_many_is_found_and_a_whole_store_is_not_read_for_it(store_path, samples_read):
    Loader(with_splits(store_path, ["train"] * 70_000), shuffle=True)
    with_splits(store_path, ["train"] * 700 + ["test"] + ["train"] * 900, mode="a")
    with pytest.raises(UsageError, match="would mix"):
        Loader(store_path, shuffle=True)
    assert not samples_read
    with pytest.raises(UsageError, match="would mix"):
        Loader(chunkstore.open(store_path).subset(slice(1, None)), shuffle=True)
    Loader(chunkstore.open(store_path).subset([0, 1]).repeat(10**12), shuffle=True)
    training = chunkstore.open(store_path, split="train")
    samples_read.clear()
    Loader(training.repeat(2), shuffle=True)
    assert not samples_read


def test_an_update_of_the_field_is_heeded(store_path):
    with_splits(store_path, ["train", "train"])
    chunkstore.update(store_path, {"split": ["train", "val"]}, replace=True)
    with_splits(store_path, ["train"], mode="a")
    with pytest.raises(UsageError, match="would mix"):
        Loader(store_path, shuffle=True)


@pytest.mark.one_backend
def test_classes_that_no_sample_has_do_not_count(store_path):
    field = Field("int64", classes=["train", "val"])
    Loader(with_splits(store_path, np.array([0, 0]), field), shuffle=True)
    with pytest.raises(UsageError, match="would mix"):
        Loader(with_splits(store_path, np.array([1]), field, mode="a"), shuffle=True)


def test_another_tools_store_is_checked_though_fields_leaves_the_splits_out(tmp_path):
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file["ids"], file["split"] = np.arange(3), ["train", "test", "train"]
    with pytest.raises(UsageError, match="would mix"):
        Loader(tmp_path / "plain.h5", shuffle=True, fields={"id": "ids"})
    assert ids_of(Loader(tmp_path / "plain.h5", split="train", fields={"id": "ids"})) == [0, 2]
