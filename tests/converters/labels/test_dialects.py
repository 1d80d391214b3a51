"""Label values as pandas, Python and spreadsheets write them."""

import math

import pytest

from chunkstore import ChunkstoreError, Field

PETS = Field("int64", classes=["cat", "dog"])
PET_LISTS = Field("int64", (None,), classes=["cat", "dog"])


@pytest.mark.parametrize(
    ("key", "values", "options", "field", "expected"),
    [
        ("label", ["dog", "cat"], {}, PETS, [1, 0, -1]),
        ("pet", ["dog", "cat"], {"categorical": "pet"}, PETS, [1, 0, -1]),
        ("label", [1.0, 0.0], {"classes": ["cat", "dog"]}, PETS, [1, 0, -1]),
        ("label", [["dog", "cat"], ["dog", math.nan, "cat"]], {}, PET_LISTS, [[1, 0], [1, -1, 0], []]),
        ("note", ["a", "b"], {}, Field("text"), ["a", "b", ""]),
        ("ok", [True, False], {}, Field("float64"), [1, 0, pytest.approx(math.nan, nan_ok=True)]),
        ("n", [1.0, 2.0], {"dtype": "n=int64"}, Field("int64"), [1, 2, 0]),
    ],
)
def test_nan_among_other_values_is_missing(planned, key, values, options, field, expected):
    found = planned([{key: value} for value in [*values, math.nan]], **options)
    assert found == {key: (field, expected), f"{key}.valid": (Field("bool"), [True, True, False])}


def test_nan_among_numbers_is_a_number(planned):
    assert list(planned([{"x": 0.5}, {"x": math.nan}])) == ["x"]


@pytest.mark.parametrize("cell", ["NaN", "nan", "#N/A"])
def test_a_programs_mark_for_a_gap_is_no_class_unless_it_is_listed(planned, cell):
    table = f"file,label\n0.png,dog\n1.png,{cell}\n2.png,cat"
    assert planned(table)["label"] == (PETS, [1, -1, 0])
    assert planned(table, classes=["cat", "dog", cell])["label"][1] == [1, 2, 0]


@pytest.mark.parametrize(
    "cells",
    [
        ["['cat', 'dog']", "['dog']"],
        ["('cat', 'dog')", "('dog',)"],
        ["['cat' 'dog']", "['dog']"],
        ["{'cat', 'dog'}", "{'dog'}"],
        ["['cat', 'dog']", "dog"],
        ['["cat", "dog"]', "dog"],
    ],
)
@pytest.mark.parametrize(("key", "options"), [("label", {}), ("tags", {"categorical": "tags"})])
def test_a_printed_list_is_several_classes(planned, cells, key, options):
    table = f"file\t{key}\n0.png\t{cells[0]}\n1.png\t{cells[1]}\n2.png\t[]"
    assert planned(table, **options) == {key: (PET_LISTS, [[0, 1], [1], []])}


def test_a_gap_among_lists_is_missing(planned):
    assert planned('file\tlabel\n0.png\t["cat", "dog"]\n1.png\tNA')["label"][1] == [[0, 1], [-1, -1]]


def test_brackets_alone_do_not_make_a_list(planned):
    found = planned("file\tlabel\tnote\n0.png\t[unknown]\t['sic']\n1.png\t(1)\t['x']")
    assert found["label"][0].classes == ("(1)", "[unknown]") and found["note"][1] == ["['sic']", "['x']"]


@pytest.mark.parametrize(("other", "expected"), [(3, [1, 0]), (["cat", "dog"], [[0], [0, 1]])])
def test_labels_of_several_kinds_are_pointed_out(planned, caplog, other, expected):
    records = [{"label": "cat"}, {"label": other}]
    assert planned(records)["label"] == (Field("json"), ["cat", other]) and "--categorical 'label'" in caplog.text
    assert planned(records, categorical="label")["label"][1] == expected


@pytest.mark.parametrize("suffix", [".png", ""])
@pytest.mark.parametrize("row", ["{0}{sep}{1}", "{1}{sep}{0}"], ids=["name first", "name last"])
def test_stray_quotes_swallow_no_row(planned, suffix, row, caplog):
    def table(captions, separator):
        rows = [("file", "caption"), *((f"{n}{suffix}", caption) for n, caption in enumerate(captions))]
        return "\n".join(row.format(*each, sep=separator) for each in rows)

    captions = ['"Stop', "a sign", 'a nail of 2"']
    assert planned(table(captions, "\t"))["caption"][1] == captions and "quotes" in caplog.text
    with pytest.raises(ChunkstoreError, match=r"line 2, opens a quote"):
        planned(table(captions, ","))
    assert planned(table(['"""Stop"', "a sign", '"a nail of 2"""'], ","))["caption"][1] == captions


def test_tab_separated_text_need_not_be_quoted_and_may_be(planned):
    assert planned('file\tcaption\n0.png\t"Stop" it says')["caption"][1] == ['"Stop" it says']
    assert planned('file\tcaption\n0.png\t"a\tb\n1\t2"\n1.png\tc')["caption"][1] == ["a\tb\n1\t2", "c"]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("(2.25)", [-2.25, 1]), ("2.25-", [-2.25, 1]), ("\uff12\uff0e\uff15", [2.5, 1]), ("2-", ["2-", "1"])],
)
def test_a_spreadsheets_number_formats_are_undone(planned, cell, expected):
    assert planned(f"file,n\n0.png,{cell}\n1.png,1")["n"][1] == expected


def test_a_nul_character_is_named_with_its_line(planned):
    with pytest.raises(ChunkstoreError, match=r"NUL character in line 3.*--encoding utf-16"):
        planned("file,n\n0.png,a\n1.png,b\0")
    with pytest.raises(ChunkstoreError, match="--encoding utf-16"):
        planned("file,n\n0.png,a".encode("utf-16-le"))
    assert planned("file,n\n0.png,a".encode("utf-16-le"), encoding="utf-16")["n"][1] == ["a"]
