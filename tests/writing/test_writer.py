import gc
import os
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from samples import EVERY_KIND, assert_same, column, every_kind, files_of, plainly, read_all, write, write_every_kind

import chunkstore
from chunkstore import ChunkstoreError, Field, Writer
from chunkstore.core.casting import cast


def test_the_first_sample_fixes_the_fields(store_path):
    write(
        store_path,
        [{"image": np.ones((2, 3, 3), ">u2"), "label": 3, "score": 0.5, "ok": True, "name": "x", "more": {"a": [1]}}],
    )
    assert chunkstore.open(store_path).fields == {
        "image": Field("uint16", (2, 3, 3), "image", "YXC"),
        "label": Field("int64"),
        "score": Field("float64"),
        "ok": Field("bool"),
        "name": Field("text"),
        "more": Field("json"),
    }
    assert_same(read_all(store_path)[0]["image"], np.ones((2, 3, 3), "uint16"))


def test_a_batch_from_a_dataset_can_be_written_back(store_path, tmp_path):
    dataset = chunkstore.open(write_every_kind(tmp_path / "first.h5", range(9)))
    write(store_path, dataset[:], dataset.fields)
    assert_same(read_all(store_path), [every_kind(number) for number in range(9)])


def test_values_are_copied_when_they_are_given(store_path):
    pixels = np.zeros((4, 6), np.uint8)
    with Writer(store_path) as writer:
        for number in range(3):
            pixels[:] = number
            writer.append({"image": pixels.T[::-1]})
    assert [sample["image"].tolist() for sample in read_all(store_path)] == [[[number] * 4] * 6 for number in range(3)]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        (Field("uint8"), 300),
        (Field("uint8"), -1),
        (Field("uint64"), np.int64(-1)),
        (Field("int64"), 2**63),
        (Field("int64"), 2**70),
        (Field("int64"), 0.5),
        (Field("int32"), float("nan")),
        (Field("float32"), 0.1),
        (Field("float64"), 2**53 + 1),
        (Field("float64", (2,)), [2**53 + 1, 0.5]),
        (Field("float64"), 1j),
        (Field("bool"), 2),
        (Field("int64"), "3"),
        (Field("int64"), None),
        (Field("int64", (2,)), [1, 2, 3]),
        (Field("int64", (None, 4)), [[1, 2, 3]]),
        (Field("int64", (None, None)), [[1], [1, 2]]),
        (Field("int64", classes=["a"]), 1),
        (Field("text"), 3),
        (Field("json"), {1: "a"}),
        (Field("json"), {"a": {1, 2}}),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_name(tmp_path, field, value):
    with pytest.raises(ChunkstoreError, match="field 'value' of sample 0"):
        write(tmp_path / "store.h5", [{"value": value}], {"value": field})
    assert not os.listdir(tmp_path)


REAL_DTYPES = st.sampled_from(["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]).map(np.dtype)


@given(npst.arrays(REAL_DTYPES, ()), REAL_DTYPES)
def test_a_cast_succeeds_exactly_when_the_value_survives(value, dtype):
    with np.errstate(all="ignore"):
        naive = value.astype(dtype).item()
    if np.isfinite(value):
        survives = np.isfinite(naive) and Fraction(naive) == Fraction(value.item())
    else:
        survives = dtype.kind == "f"
    if survives:
        assert_same(cast(value, dtype), np.array(naive, dtype))
    else:
        with pytest.raises(ChunkstoreError):
            cast(value, dtype)


def test_a_refused_sample_leaves_the_writer_usable(store_path):
    with Writer(store_path) as writer:
        writer.append({"a": 1, "b": np.uint8(1)})
        for bad, message in (
            ({"a": 2, "b": 256}, "'b' of sample 1"),
            ({"a": 2}, "lacks 'b'"),
            ({"a": 2, "b": 2, "c": 2}, "has 'c'"),
        ):
            with pytest.raises(ChunkstoreError, match=message):
                writer.append(bad)
        with pytest.raises(ChunkstoreError, match="'b' of sample 2"):
            writer.extend({"a": np.array([5, 6]), "b": np.array([5, 600])})
        with pytest.raises(ChunkstoreError, match="'a' has 2, 'b' has 1"):
            writer.extend({"a": [5, 6], "b": [5]})
        writer.append({"a": 3, "b": 3})
    assert column(store_path, "a") == column(store_path, "b") == [1, 3]


def test_a_store_grows_under_another_name_and_an_exception_publishes_nothing(store_path):
    with pytest.raises(KeyError), Writer(store_path) as writer:
        writer.append({"a": 1})
        assert not store_path.exists() and store_path.with_name(store_path.name + ".partial").exists()
        with pytest.raises(ChunkstoreError, match="unfinished"):
            chunkstore.open(store_path)
        raise KeyError
    assert not os.listdir(store_path.parent)
    with pytest.raises(ChunkstoreError, match="published nothing"):
        writer.close()


def test_a_forgotten_writer_publishes_nothing_and_frees_the_path(store_path):
    Writer(store_path).append({"a": 1})
    gc.collect()
    assert not os.listdir(store_path.parent)


def test_an_existing_store_is_left_alone_until_its_replacement_is_whole(store_path):
    before = files_of(write(store_path, [{"a": 1}]))
    with pytest.raises(ChunkstoreError, match="already exists"):
        Writer(store_path)
    with pytest.raises(KeyError), Writer(store_path, mode="w") as writer:
        writer.append({"b": 2})
        raise KeyError
    assert files_of(store_path) == before
    write(store_path, [{"b": 2}], mode="w")
    assert column(store_path, "b") == [2] and os.listdir(store_path.parent) == [store_path.name]


@pytest.mark.parametrize("suffix", ["", ".partial"])
def test_a_folder_that_is_not_a_store_is_never_removed(store_path, suffix):
    folder = store_path.with_name(store_path.name + suffix)
    folder.mkdir()
    (folder / "thesis.tex").write_text("mine")
    with pytest.raises(ChunkstoreError, match=r"not a|is not an"):
        write(store_path, [{"a": 1}], mode="w")
    assert (folder / "thesis.tex").read_text() == "mine"


def test_an_append_keeps_the_compression_and_old_class_indices(store_path):
    write(store_path, {"label": [0, 1]}, {"label": Field("int64", classes=["b", "d"])}, compression="zstd")
    write(store_path, {"label": [0, 1, 2, -1]}, {"label": Field("int64", classes=["a", "d", "c"])}, mode="a")
    assert chunkstore.open(store_path).fields["label"].classes == ("b", "d", "a", "c")
    assert plainly(store_path)["label"][...].tolist() == [0, 1, 2, 1, 3, -1]
    with pytest.raises(ChunkstoreError, match="compression zstd"):
        Writer(store_path, mode="a", compression="gzip")


def test_a_failed_append_changes_no_byte(store_path):
    def batch(count):
        return {name: [value] * count for name, value in every_kind(5).items()}

    before = files_of(write(store_path, batch(600), EVERY_KIND))
    with pytest.raises(ChunkstoreError, match="sample 3600"), Writer(store_path, mode="a") as writer:
        writer.extend(batch(3000))
        writer.append(every_kind(0) | {"fixed": np.zeros(3)})
    with pytest.raises(ChunkstoreError, match="'fixed' is"):
        Writer(store_path, EVERY_KIND | {"fixed": Field("float64", (5, 7))}, mode="a")
    assert files_of(store_path) == before


def test_an_append_writes_in_proportion_to_what_it_adds(store_path, monkeypatch):
    images = np.zeros((800, 256, 256), np.uint8)
    write(store_path, {"image": images})
    written, pwrite = [], os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda fd, data, offset: written.append(len(data)) or pwrite(fd, data, offset))
    write(store_path, {"image": images[:2]}, mode="a")
    assert 2 * 256 * 256 <= sum(written) < images.nbytes / 100


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: Writer(path / "store.txt"), r"\.h5, \.hdf5 or \.zarr"),
        (lambda path: Writer(path / "store.h5", mode="r"), "mode must be"),
        (lambda path: Writer(path / "store.h5", compression="lzma"), "compression must be"),
        (lambda path: Writer(path / "store.h5", {"a": "uint8"}), "Field"),
        (lambda path: Writer(path / "store.h5", {f"f{n}": Field("uint8") for n in range(1001)}), "limit is 1,000"),
        (lambda path: Writer(path / "store.h5", {"a": Field("uint16", (2**15, 2**15 + 1))}), "limit is 2.0 GiB"),
        (lambda path: Writer(path / "store.h5").close(), "no samples"),
        (lambda path: Field("object"), "cannot be stored"),
        (lambda path: Field("uint8", (0, 4)), "use None"),
        (lambda path: Field("uint8", (4, 4), axes="YXC"), "each dimension"),
        (lambda path: Field("uint8", (4, 4), role="photo"), "role must be"),
        (lambda path: Field("float32", classes=["a"]), "integer field"),
    ],
)
def test_wrong_arguments_are_refused(tmp_path, make, message):
    with pytest.raises(ChunkstoreError, match=message):
        make(tmp_path)
    assert not os.listdir(tmp_path)
