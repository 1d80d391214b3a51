"""Appending where two classes have one name, as ImageNet's two cranes do."""

import pytest
from samples import write

import chunkstore
from chunkstore import DataError, Field


def add(path, classes):
    return write(path, {"label": list(range(len(classes)))}, {"label": Field("int64", classes=classes)}, mode="a")


def test_classes_of_one_name_are_matched_in_order(store_path):
    add(store_path, ["crane", "dog", "crane"])
    dataset = chunkstore.open(add(store_path, ["cat", "crane", "crane", "cat"]))
    assert dataset.fields["label"].classes == ("crane", "dog", "crane", "cat", "cat")
    assert dataset.column("label").tolist() == [0, 1, 2, 3, 0, 2, 4]


def test_a_class_that_could_be_either_is_refused(store_path):
    add(store_path, ["crane", "dog", "crane"])
    with pytest.raises(DataError, match=r"several classes named 'crane'.*begin their classes with all of the store's"):
        add(store_path, ["cat", "crane"])
    assert chunkstore.open(add(store_path, ["crane", "dog", "crane", "cat"])).column("label").tolist()[3:] == [
        0,
        1,
        2,
        3,
    ]
