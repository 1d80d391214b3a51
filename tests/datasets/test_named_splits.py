"""Choosing samples by the field `split`."""

import pickle

import numpy as np
import pytest
from samples import ids_of, write

import chunkstore
from chunkstore import Field, Loader, UsageError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def with_splits(path, splits, field=None):
    fields = {"id": Field("int64"), "split": field or Field("text")}
    return write(path, {"id": np.arange(len(splits)), "split": splits}, fields)


@pytest.mark.parametrize("options", [{}, {"fields": ["id"]}, {"fields": ["id"], "preload": True}])
def test_a_split_is_chosen_whichever_fields_are_read(store_path, options):
    with_splits(store_path, ["Train", "val", "Train", "test"])
    with chunkstore.open(store_path, split="train", **options) as dataset:
        assert pickle.loads(pickle.dumps(dataset))[:]["id"].tolist() == dataset.indices.tolist() == [0, 2]
        assert sorted(ids_of(Loader(dataset, shuffle=True))) == [0, 2]
    assert ids_of(Loader(store_path, shuffle=True, split="val", **options)) == [1]
    with chunkstore.open(store_path, **options) as dataset:
        assert ids_of(Loader(dataset.subset([3, 2, 1]), split="train")) == [2]


def test_the_field_may_hold_classes(store_path):
    with_splits(store_path, np.array([1, 0, 1]), Field("int64", classes=["train", "val"]))
    assert ids_of(Loader(store_path, split="val")) == [0, 2]
    with pytest.raises(UsageError, match="no split 'test'; it has 'val', 'train'"):
        chunkstore.open(store_path, split="test")


@pytest.mark.parametrize(
    ("values", "field"),
    [(["left", "right"], Field("text")), (np.array([0, 1]), Field("int64")), ([{"a": 1}, "val"], Field("json"))],
)
def test_a_field_of_that_name_with_another_meaning_disturbs_nothing(store_path, values, field):
    assert sorted(ids_of(Loader(with_splits(store_path, values, field), shuffle=True, fields=["id"]))) == [0, 1]
    with pytest.raises(UsageError, match="has no"):
        Loader(store_path, split="train")
