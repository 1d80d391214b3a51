"""A missing label never passes for a real one."""

import io
import math
import re
import shlex
import tarfile

import numpy as np
import pytest
from PIL import Image
from samples import column, save_images, write

from chunkstore import DataError, Field
from converters import convert

NAN = pytest.approx(math.nan, nan_ok=True)


def table(key, *cells):
    return f"file,{key}\n" + "".join(f"{number}.png,{cell}\n" for number, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("key", "values", "dtype", "expected"),
    [
        ("label", [0, None, 2], "int64", [0, -1, 2]),
        ("Class", [True, None, False], "int64", [1, -1, 0]),
        ("category", [0.0, None, 2.0], "int64", [0, -1, 2]),
        ("label", [0, math.nan, 2], "int64", [0, -1, 2]),
        ("label", [0, "#VALUE!", 2], "int64", [0, -1, 2]),
        ("label", [0.5, None, 2], "float64", [0.5, NAN, 2]),
        ("label", [[0, 1], None, [1, 0]], "int64", [[0, 1], [-1, -1], [1, 0]]),
        ("age", [0, None, 2], "float64", [0, NAN, 2]),
        ("ok", [True, None, False], "float64", [1, NAN, 0]),
        ("point", [[0, 1], None, [1, 0]], "float64", [[0, 1], [NAN, NAN], [1, 0]]),
        ("ids", [[0, 1], None, [1]], "int64", [[0, 1], [], [1]]),
    ],
)
def test_a_gap_is_minus_one_under_a_class_key_and_otherwise_nan(planned, key, values, dtype, expected):
    found = planned([{key: value} for value in values])
    assert (found[key][0].dtype, found[key][1], found[f"{key}.valid"][1]) == (dtype, expected, [True, False, True])


@pytest.mark.parametrize("cell", ["", "NA", "?", "#VALUE!", "#DIV/0!", "#NAME?", "#N/A", "#WERT!", "#¡REF!", "Err:502"])
def test_a_cell_without_a_number_leaves_the_other_labels_as_they_are(planned, cell):
    assert planned(table("label", 0, 1, cell, 2))["label"] == (Field("int64"), [0, 1, -1, 2])


def test_a_spreadsheets_error_is_no_class_and_no_text(planned):
    assert planned(table("label", "cat", "#REF!"))["label"] == (Field("int64", classes=["cat"]), [0, -1])
    assert planned(table("note", "#wow!", "#REF!"))["note"][1] == ["#wow!", ""]
    found = planned(table("tags", "a b", "#REF!", ""), multi_label="tags")
    assert (found["tags"][1], found["tags.valid"][1]) == ([[0, 1], [], []], [True, False, True])


def test_unknown_classes_stay_unknown_when_another_sample_is_skipped(planned):
    labels = table("tags,n", "a b,1", "#N/A,2", "a,3", "b,oops")
    found = planned(labels, multi_label="tags", dtype="n=int64", skip_bad=True)
    assert (found["tags"][1], found["tags.valid"][1]) == ([[0, 1], [], [0]], [True, False, True])


def test_a_gap_within_a_list_of_classes_is_minus_one(planned):
    assert planned([{"label": ["cat", None]}])["label"][1] == [[0, -1]]


@pytest.mark.parametrize(
    ("key", "cells", "options", "expected"),
    [
        ("label", [-1, "", 1], {}, [-1, NAN, 1]),
        ("label", [0, "", 1], {"dtype": "label=uint8"}, [0, -1, 1]),
        ("id", [2**53 + 1, "", 1], {}, [2**53 + 1, 0, 1]),
    ],
)
def test_a_gap_that_has_no_safe_stand_in_is_refused_with_a_dtype(planned, key, cells, options, expected):
    with pytest.raises(DataError) as refusal:
        planned(table(key, *cells), **options)
    (dtype,) = shlex.split(re.search(r"--dtype (\S+)", str(refusal.value))[1])
    assert planned(table(key, *cells), dtype=dtype)[key][1] == expected


def test_a_dtype_that_is_asked_for_is_kept(planned):
    assert planned(table("label", 0, ""), dtype="label=int8")["label"] == (Field("int8"), [0, -1])
    assert planned(table("age", 5, ""), dtype="age=uint8")["age"] == (Field("uint8"), [5, 0])


def test_a_word_among_class_numbers_is_refused_until_they_are_made_names(planned):
    with pytest.raises(DataError, match=r"'unsure'.*--categorical 'label'"):
        planned(table("label", 2, 10, "unsure"))
    assert planned(table("label", 2, 10, "unsure"), categorical="label")["label"][0].classes == ("10", "2", "unsure")


def test_grouped_rows_have_the_same_stand_ins(planned):
    found = planned("file,label,n\n0.png,0,\n0.png,,0\n1.png,1,1", group_rows=True)
    assert (found["label"][1], found["n"][1]) == ([[0, -1], [1]], [[NAN, 0], [1]])


def test_shards_have_the_same_stand_ins(source, store_path, tmp_path):
    arrow = pytest.importorskip("pyarrow")
    save_images(source, ["0.png"])
    png = (source / "0.png").read_bytes()
    columns = {"image": [{"bytes": png, "path": None}] * 2, "label": [0, None], "age": [None, 0]}
    pytest.importorskip("pyarrow.parquet").write_table(arrow.table(columns), tmp_path / "a.parquet")
    members = {"0.png": png, "0.cls": b"0", "1.png": png, "1.json": b'{"age": 0}'}
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, data in members.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(member, io.BytesIO(data))
    for name in ("a.parquet", "a.tar"):
        convert(tmp_path / name, store_path, overwrite=True)
        assert (column(store_path, "label"), column(store_path, "age")) == ([0, -1], [NAN, 0])


def test_an_append_fills_its_gaps_as_the_store_does(stored):
    stored([{"label": 0, "age": 1}, {}])
    found = stored([{"label": 1, "age": 2}, {"label": None, "age": None}], append=True)
    assert (found["label"][1], found["age"][1]) == ([0, -1, 1, -1], [1, NAN, 2, NAN])
    stored([{"label": 0}, {}], dtype="label=float64")
    assert stored([{"label": 1}, {}], append=True)["label"][1] == [0, NAN, 1, NAN]


@pytest.fixture
def with_zeros(source, store_path):
    """A store whose gaps are 0, as those of format version 2 are."""
    save_images(source, ["0.png"])
    image = np.asarray(Image.open(source / "0.png"))

    def make(label):
        gaps = {"label": [label, 0], "label.valid": [True, False], "age": [7, 0], "age.valid": [True, False]}
        return write(store_path, {"image": [image] * 2, **gaps, "path": ["0.png", "1.png"]})

    return make


def test_a_store_whose_gaps_are_zero_takes_appends(with_zeros, stored):
    with_zeros(1)
    found = stored([{"label": 0, "age": 3}, {}], append=True)
    assert (found["label"][1], found["age"]) == ([1, 0, 0, -1], (Field("int64"), [7, 0, 3, 0]))
    assert found["age.valid"][1] == [True, False, True, False]


def test_an_append_that_lacks_the_labels_altogether_has_their_stand_ins(stored):
    stored([{"label": 0, "age": 1}, {}])
    found = stored([{}], append=True)
    assert (found["label"][1], found["age"][1]) == ([0, -1, -1], [1, NAN, NAN])


def test_an_append_may_not_give_minus_one_a_second_meaning(with_zeros, stored):
    with_zeros(-1)
    assert stored([{"label": -1, "age": 1}], append=True)["label"][1] == [-1, 0, -1]
    with pytest.raises(DataError, match="both for a label and for a missing one"):
        stored([{"label": 1, "age": 1}, {}], append=True)
    stored([{"label": 0}, {}])
    with pytest.raises(DataError, match="--dtype 'label=float64'"):
        stored([{"label": -1}], append=True)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("path,label,age\n0.png,,", ["--replace"], {"label": [-1, -1], "age": [NAN, NAN]}),
        ("path,age\n0.png,8", ["--replace"], {"age": [8, 0]}),
        ("path,age\n0.png,\n1.png,1", ["--replace", "--dtype", "age=int64"], {"age": [0, 1]}),
        ("path,class,ok\n1.png,0,false", [], {"class": [-1, 0], "ok": [NAN, 0]}),
        ("path,n\n1.png,0\n1.png,", ["--group-rows"], {"n": [[], [0, NAN]]}),
        ("path,class\n1.png,-1", ["--dtype", "class=float64"], {"class": [NAN, -1]}),
    ],
)
def test_an_update_fills_the_gaps_that_it_leaves(with_zeros, cli, tmp_path, text, options, expected):
    (tmp_path / "fix.csv").write_text(text)
    result = cli("update", path := with_zeros(1), "--labels", tmp_path / "fix.csv", *options)
    assert result.status == 0 and {name: column(path, name) for name in expected} == expected


def test_an_update_may_not_give_minus_one_a_second_meaning(with_zeros, cli, tmp_path):
    (tmp_path / "fix.csv").write_text("path,class\n1.png,-1")
    assert "--dtype 'class=float64'" in cli("update", with_zeros(1), "--labels", tmp_path / "fix.csv").err
