"""Label values get their type from the whole column, and none is lost."""

import json
import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import column, read_all, save_images, save_json

from chunkstore import ChunkstoreError, Field
from converters import convert

NAN = pytest.approx(math.nan, nan_ok=True)


@pytest.mark.parametrize(
    ("values", "field"),
    [
        ([0, 0.1], Field("float64")),
        ([True, False], Field("bool")),
        ([-(2**63), 2**63 - 1], Field("int64")),
        (["007", ""], Field("text")),
        ([[0, 1], [2, 0.5]], Field("float64", (2,))),
        ([[[1, 2]], [], [[3, 4], [5, 6]]], Field("int64", (None, 2))),
        ([2**53 + 1, 0.5], Field("json")),
        ([[2**53 + 1], [0.5]], Field("json")),
        ([2**64, 1], Field("json")),
        ([True, 2], Field("json")),
        ([1, "1"], Field("json")),
        ([1, [1]], Field("json")),
        ([[[1], [2, 3]], [[1]]], Field("json")),
        ([[1, None], [1, 2]], Field("json")),
        ([["a"], ["b", "c"]], Field("json")),
        ([[], []], Field("json")),
        ([{}, {}], Field("json")),
        ([None, None], Field("json")),
        ([{"0": 1}, {"1": 2}], Field("json")),
    ],
)
def test_a_column_has_one_type_in_either_order(stored, planned, values, field):
    assert stored([{"v": value} for value in values]) == {"v": (field, values)}
    assert planned([{"v": value} for value in values[::-1]]) == {"v": (field, values[::-1])}


def test_missing_differs_from_zero_even_when_the_value_comes_last(planned):
    found = planned([{"n": None}, {}] * 1000 + [{"n": 0}])
    assert found == {
        "n": (Field("float64"), [NAN] * 2000 + [0]),
        "n.valid": (Field("bool"), [False] * 2000 + [True]),
    }


def test_each_type_has_its_stand_in_for_a_missing_value(stored, caplog):
    found = stored(
        [{"x": 0.5, "Label": "cat", "name": "a", "point": [1.5, 2], "deep": {"er": {"n": 3}}}, {"deep": None}]
    )
    assert {name: values[1] for name, (_, values) in found.items() if not name.endswith(".valid")} == {
        "x": NAN, "Label": -1, "name": "", "point": [NAN, NAN], "deep.er.n": NAN,
    }  # fmt: skip
    assert [values for name, (_, values) in found.items() if name.endswith(".valid")] == [[True, False]] * 5
    assert "'x' has 1 missing value" in caplog.text


def test_classes_come_from_text_under_the_usual_names_or_on_request(stored):
    records = [
        {"CATEGORY": "b", "class": ["x", "y"], "site": 10, "label": 5},
        {"CATEGORY": "B", "class": ["y"], "site": 9, "label": 3},
    ]
    assert stored(records, categorical="site") == {
        "CATEGORY": (Field("int64", classes=["B", "b"]), [1, 0]),
        "class": (Field("int64", (None,), classes=["x", "y"]), [[0, 1], [1]]),
        "site": (Field("int64", classes=["10", "9"]), [0, 1]),
        "label": (Field("int64"), [5, 3]),
    }
    assert stored([{"label": 1}], classes=["no", "yes"]) == {"label": (Field("int64", classes=["no", "yes"]), [1])}


def test_fields_can_be_dropped_renamed_and_typed(stored):
    records = [{"a": {"b": 1, "c": 2}, "junk": 1, "x": 0.1, "id": 7, "image": "mine", "whole": {"k": 1}}]
    options = {
        "drop": ["junk", "a.c"],
        "rename": {"a.b": "b", "image": "caption"},
        "dtype": ["b=uint8", "x=float32", "id=text", "whole=json"],
    }
    assert stored(records, **options) == {
        "b": (Field("uint8"), [1]),
        "x": (Field("float32"), [float(np.float32(0.1))]),
        "id": (Field("text"), ["7"]),
        "caption": (Field("text"), ["mine"]),
        "whole": (Field("json"), [{"k": 1}]),
    }


@pytest.mark.parametrize(
    ("record", "options", "message"),
    [
        ({"n": 256}, {"dtype": "n=uint8"}, "'n'.*256 does not fit uint8"),
        ({"n": 0.5}, {"dtype": "n=int64"}, "0.5 does not fit"),
        ({"n": 2**24 + 1}, {"dtype": "n=float32"}, "does not fit float32"),
        ({"n": 1e300}, {"dtype": "n=float32"}, "does not fit float32"),
        ({"n": "many"}, {"dtype": "n=int64"}, "it holds 'many'"),
        ({"n": 1}, {"drop": "m"}, "--drop m finds nothing.*'n'"),
        ({"n": 1}, {"classes": ["a"]}, "no field of classes"),
        ({"label": 2}, {"classes": ["a", "b"]}, "class 2"),
        ({"a.b": 1, "a": {"b": 2}}, {}, "two fields.*'a.b'.*--rename"),
        ({"image": 1}, {}, "two fields.*'image'.*--rename"),
        ({f"k{n}": n for n in range(1001)}, {}, "more than 1,000 fields"),
        ({"n": json.loads("[" * 33 + "]" * 33)}, {}, "nested more than 32"),
    ],
)
def test_labels_that_cannot_be_stored_as_asked_are_refused(planned, record, options, message):
    with pytest.raises(ChunkstoreError, match=message):
        planned([record], **options)


def test_labels_may_be_nested_up_to_the_limit(stored):
    value = json.loads("[" * 32 + "1" + "]" * 32)
    assert stored([{"n": value}])["n"][1] == [value]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.json", b'[{"file": "0.png",}]', "not valid JSON.*line 1"),
        ("labels.json", b"", "not valid JSON"),
        ("labels.json", b"[]", "holds no records"),
        ("labels.json", b"{}", "holds no records"),
        ("labels.json", b"3", "holds no records"),
        ("labels.json", b'[{"file": "0.png"}, 3]', "record 2, is 3"),
        ("labels.json", b'{"0.png": 1, "0.png": 2}', "'0.png' twice"),
        ("labels.json", b'{"0.png": "caf\xe9"}', "--encoding"),
        ("labels.json", b"[" * 100_000, "nested more than 32"),
        ("labels.json", b'{"0.png": ' + b"9" * 5000 + b"}", "thousands of digits"),
        ("labels.jsonl", b'{"file": "0.png"}\n\n{oops}', "line 3"),
    ],
    ids=lambda value: None if len(value) < 50 else "long",
)
def test_a_broken_label_file_is_named(source, store_path, name, content, message):
    save_images(source, ["0.png"])
    (source / name).write_bytes(content)
    with pytest.raises(ChunkstoreError, match=f"{name}.*{message}"):
        convert(source, store_path)


TABLE = "file,label,size,ok,id\n0.png,café,1.5,true,007\n1.png,thé,-2,false,8\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace(",", ";").replace("1.5", "1,5"),
        TABLE.replace(",", "\t").replace("1.5", "1,5"),
        TABLE.replace(",", "|"),
        TABLE.replace(",", " , "),
        TABLE.replace("true", "TRUE").replace("false", "False").replace("0.png", "0.PNG").replace("-2", "−2"),
        TABLE.replace("\n", ",,\n,,,,,,\n\n"),
        "Survey of 2024, spring\n\n" + TABLE,
        "Survey,,,,\nExported:,today,,,\n,,,,\n" + TABLE,
        "sep=;\n" + TABLE.replace(",", ";"),
        "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in TABLE.split()),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_store(planned, text):
    assert planned(text) == {
        "label": (Field("int64", classes=["café", "thé"]), [0, 1]),
        "size": (Field("float64"), [1.5, -2]),
        "ok": (Field("bool"), [True, False]),
        "id": (Field("text"), ["007", "8"]),
    }


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for_and_then_read(planned, encoding):
    with pytest.raises(ChunkstoreError, match="--encoding"):
        planned(TABLE.encode(encoding))
    assert planned(TABLE.encode(encoding), encoding=encoding) == planned(TABLE)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("file;n\n0.png;1.234,5\n1.png;2", {}, [1234.5, 2]),
        ('file,n\n0.png,"1,234.5"\n1.png,2', {}, [1234.5, 2]),
        ("file;m;n\n0.png;0,5;1,234", {}, [1.234]),
        ("file;n\n0.png;1.234", {}, [1.234]),
        ("file;n\n0.png;1,234", {"dtype": "n=float64"}, [1.234]),
        ("file;n\n0.png;1,234", {"dtype": "n=int64"}, [1234]),
        ('file,n\n0.png,"1,2"', {"dtype": "n=text"}, ["1,2"]),
        ("file,n\n0.png,1e-3\n1.png,NA\n2.png,", {}, [0.001, NAN, NAN]),
        ("file,n\n0.png,NA\n1.png,EU", {}, ["NA", "EU"]),
        ("file,n\n0.png,1 234\n1.png,1_0", {}, ["1 234", "1_0"]),
        ('file,n\n0.png,"[1, 2]"\n1.png,[3]', {}, [[1, 2], [3]]),
        ('file,n\n0.png,"two\nlines"', {}, ["two\nlines"]),
    ],
)
def test_cells_become_the_values_that_they_show(planned, text, options, expected):
    assert planned(text, **options)["n"][1] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file;n\n0.png;1,234", "'1,234', which is ambiguous.*--dtype"),
        ('file,n\n0.png,"1,2"', "'1,2', which is ambiguous"),
        ("file;m;n\n0.png;0,5;1.234", "'1.234', which is ambiguous"),
        ("file;n\n0.png;1,5\n1.png;2.5", "one decimal mark"),
        ("file,n\n0.png,1,5", "line 2, has 3 cells"),
        ('file,n\n0.png,"open\n1.png,2', "line 2, has a quote"),
        ("0.png,1\n1.png,2", "no header"),
        ("file,n,n\n0.png,1,2", "two columns called 'n'"),
        ("file,n\ngone.png,1\n1.png,2", "line 2: there is no image 'gone.png'"),
        ("file,n\ngone,11\n1,12", "line 2: there is no image 'gone'"),
        ("", "is empty"),
    ],
)
def test_an_ambiguous_table_gets_a_message(planned, text, message):
    with pytest.raises(ChunkstoreError, match=message):
        planned(text)


def test_grouped_rows_become_ragged_columns(stored):
    assert stored("file,label,x,note\n1.png,b,1,p\n0.png,a,,q\n1.png,a,3,r", group_rows=True) == {
        "label": (Field("int64", (None,), classes=["a", "b"]), [[1, 0], [0]]),
        "x": (Field("float64", (None,)), [[1, 3], [NAN]]),
        "x.valid": (Field("bool", (None,)), [[True, True], [False]]),
        "note": (Field("json"), [["p", "r"], ["q"]]),
    }


def test_appended_labels_take_the_stores_types(stored):
    stored(
        [{"x": 0.5, "n": 1, "any": {"0": 1}, "list": [1], "site": 9}, {"x": 1.5, "any": 2, "list": [1, 2], "site": 10}],
        categorical="site",
    )
    found = stored([{"x": 2, "any": {"a": 1}, "list": [], "site": 9}], append=True)
    found = stored([{"x": 3, "n": 7, "any": 5, "list": [4], "site": 10}], append=True)
    assert {name: values[2:] for name, (_, values) in found.items()} == {
        "x": [2, 3], "n": [NAN, 7], "n.valid": [False, True], "any": [{"a": 1}, 5], "list": [[], [4]], "site": [1, 0],
    }  # fmt: skip


KEYS = st.sampled_from(["a", "b", "0", "é/"])
LEAVES = [
    st.booleans(),
    st.integers(-(2**65), 2**65),
    st.integers(-9, 9),
    st.floats(allow_nan=False),
    st.text(max_size=3),
]
ANY_JSON = st.recursive(
    st.one_of(st.none(), *LEAVES),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
NUMBERS = st.integers(-(2**54), 2**54) | st.floats(allow_nan=False)
KINDS = [
    ANY_JSON,
    *LEAVES,
    NUMBERS,
    st.lists(NUMBERS, max_size=3),
    st.lists(st.lists(st.integers(0, 9), max_size=2), max_size=2),
    st.dictionaries(KEYS, ANY_JSON),
]


def rebuilt(found, name, row):
    """The value under a key, from its fields."""
    if name in found:
        return found[name][1][row] if f"{name}.valid" not in found or found[f"{name}.valid"][1][row] else None
    keys = {field.removeprefix(f"{name}.").partition(".")[0] for field in found if field.startswith(f"{name}.")}
    return {key: rebuilt(found, f"{name}.{key}", row) for key in keys}


def without_nulls(value):
    """A missing key, a null and an object that holds nothing else are all missing values."""
    if not isinstance(value, dict):
        return value
    return {key: item for key, each in value.items() if (item := without_nulls(each)) is not None} or None


def test_any_json_column_survives_the_trip(stored, planned, exhaustive):
    @settings(max_examples=1000 if exhaustive else 100)
    @given(st.sampled_from(KINDS).flatmap(lambda kind: st.lists(st.none() | kind, min_size=1, max_size=4)))
    def check(values):
        try:
            found = (stored if exhaustive else planned)([{"v": value} for value in values])
        except ChunkstoreError as error:
            assert "need a float" in str(error) and re.search(r"\d{16}", str(error))  # Past 2**53.
            return
        for row, value in enumerate(values):
            assert without_nulls(rebuilt(found, "v", row)) == without_nulls(value)

    check()


def test_a_json_field_is_read_back_parsed(source, store_path):
    save_images(source, ["a.png"])
    save_json(source / "labels.json", {"a.png": {"shapes": [{"text": "\ud800 é", "points": [[1, 2.5]]}]}})
    convert(source, store_path)
    assert (
        column(store_path, "shapes") == [[{"text": "\ud800 é", "points": [[1, 2.5]]}]]
        and len(read_all(store_path)) == 1
    )


def test_class_names_that_look_the_same_are_one_class(planned, caplog):
    found = planned([{"label": name} for name in ("caf\u00e9", "cafe\u0301", " caf\u00e9 ", "", "Caf\u00e9")])
    assert found["label"] == (Field("int64", classes=["Caf\u00e9", "caf\u00e9"]), [1, 1, 1, -1, 0])
    assert found["label.valid"][1] == [True, True, True, False, True] and "differ only in letter case" in caplog.text


def test_a_stray_cell_among_numbers_is_pointed_out(planned, caplog):
    assert planned("file,n\n0.png,1.5\n1.png,<0.1\n2.png,2")["n"][1] == ["1.5", "<0.1", "2"]
    assert "kept as text because of '<0.1'" in caplog.text


def test_an_images_own_file_fills_a_blank_cell_in_any_row(source, labels_in):
    save_images(source, ["0.png", "1.png", "2.png"])
    (source / "labels.csv").write_text("file,code\n0.png,\n1.png,\n2.png,")
    for number, code in enumerate("abc"):
        save_json(source / f"{number}.json", {"code": code})
    assert labels_in()["code"] == ["a", "b", "c"]


def test_json_text_stays_text_beside_a_cell_that_looks_the_same(source, store_path):
    save_images(source, ["0.png", "1.png"])
    (source / "labels.csv").write_text("file,code\n0.png,1\n1.png,\n")
    save_json(source / "1.json", {"code": "1"})
    convert(source, store_path)
    assert column(store_path, "code")[1] == "1"
