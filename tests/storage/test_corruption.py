"""Damage is an error that names the field and samples, and never a wrong value.

`pytest --exhaustive` flips 300 bits for each codec, and fuzzes the parsers for minutes.
"""

import contextlib
import gzip
import json
import os
import random
import re
import struct
import zlib

import numpy as np
import pytest
from damaging import flip, stored_ranges
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import COMPRESSIONS, assert_same, plainly, read_all, save_png, write, write_every_kind

import chunkstore
from chunkstore import ChunkstoreError, Loader
from chunkstore.core.checksums import crc32c
from chunkstore.fields.records import check_record
from chunkstore.io.blobs import MemoryBlob
from chunkstore.storage import grid, manifest
from chunkstore.storage.hdf5 import journal
from chunkstore.storage.zarr import shards
from chunkstore.transforms import CenterCrop
from converters import convert
from converters.inputs import Scratch, local_entry
from converters.layouts.containers.idx import read_idx


@pytest.mark.parametrize("codec", [*COMPRESSIONS, "encoded"])
def test_no_flipped_bit_is_read_as_data(source, store_path, exhaustive, codec):
    arrays = ["image/data", "image/offsets"]
    if codec == "encoded":
        for number in range(14):
            save_png(source / f"{number}.png", np.random.default_rng(number).integers(0, 255, (98, 98), np.uint8))
        convert(source, store_path, keep_encoded=True)
    else:
        write_every_kind(store_path, range(130), compression=codec)
        arrays += ["image/shapes", "fixed", "label", "name/data", "notes/data"]

    def read(field):
        return list(Loader(store_path, 200, fields=[field], ragged="list", num_workers=0))

    expected = {field: read(field) for field in {array.partition("/")[0] for array in arrays}}
    rng, caught = random.Random(0), 0
    ranges = [(array, *each) for array in arrays for each in stored_ranges(store_path, array)]
    flips = 300 if exhaustive else 10
    for _ in range(flips):
        array, file, start, size = rng.choice(ranges)
        field, place = array.partition("/")[0], (file, start + rng.randrange(size), rng.randrange(8))
        flip(*place)
        try:
            assert_same(read(field), expected[field])  # The bit was padding, or is not part of the data.
        except ChunkstoreError as error:
            assert re.search(f"field '{field}' is damaged at samples? [0-9]", str(error))
            caught += 1
        flip(*place)
    assert caught > flips / 3


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_verify_lists_exactly_the_damaged_samples(store_path, cli, compression):
    rng = np.random.default_rng(0)
    fields = {"image": chunkstore.Field("uint8", (128, 128)), "trace": chunkstore.Field("uint8", (None,))}
    write(
        store_path,
        {"image": rng.integers(0, 99, (20, 128, 128)), "trace": list(rng.integers(0, 99, (20, 10_000)))},
        fields,
        compression=compression,
    )
    assert cli("verify", store_path).status == 0
    for array, chunk in (("image", 3), ("image", 4), ("image", 17), ("trace/data", 1)):
        file, start, size = stored_ranges(store_path, array)[chunk]
        flip(file, start + size // 2)
    result = cli("verify", store_path)
    assert result.status == 1
    assert [line.partition(":")[0] for line in result.out.splitlines()] == [
        "field 'image', samples 3 to 4", "field 'image', sample 17", "field 'trace', samples 1 to 3",
    ]  # fmt: skip
    with pytest.raises(ChunkstoreError, match="'image' is damaged at samples 3, 4, 17"):
        chunkstore.open(store_path, preload=True)
    seen = []
    with pytest.raises(ChunkstoreError, match="'image' is damaged at sample 3:"):
        seen.extend(Loader(store_path, 1, fields=["image"], verify=True))
    assert len(seen) == 3


@pytest.mark.parametrize(("shape", "array"), [((256, 256), "image"), ((None, None), "image/data")])
def test_damage_under_one_of_a_batchs_crops_names_that_sample(store_path, shape, array):
    images = np.random.default_rng(0).integers(0, 99, (6, 256, 256))
    write(store_path, {"image": list(images)}, {"image": chunkstore.Field("uint8", shape)}, compression="zstd")
    file, start, size = stored_ranges(store_path, array)[4]
    flip(file, start + size // 2)
    with pytest.raises(ChunkstoreError, match="'image' is damaged at sample 4:"):
        list(Loader(store_path, 6, transforms=[CenterCrop(8)]))


def test_a_damaged_chunk_of_labels_fails_only_its_samples_however_often_they_are_read(store_path):
    labels = np.random.default_rng(0).integers(0, 1000, 3000)
    write(store_path, {"label": labels}, compression="zstd")
    file, start, size = stored_ranges(store_path, "label")[1]
    flip(file, start + size // 2)
    dataset = chunkstore.open(store_path)
    for index in range(30):
        assert dataset[index]["label"] == labels[index]
    with pytest.raises(ChunkstoreError, match="'label' is damaged at sample 1500:"):
        dataset[1500]


def test_labels_that_are_kept_in_memory_are_still_the_callers_own(store_path):
    dataset = chunkstore.open(write(store_path, {"label": np.arange(50)}))
    for _ in range(30):
        labels = dataset[:]["label"]
        assert labels.tolist() == list(range(50))
        labels[:] = 0


@pytest.mark.parametrize(
    "damage", [os.unlink, lambda path: os.truncate(path, 0), lambda path: os.truncate(path, path.stat().st_size - 1)]
)
def test_a_missing_or_short_shard_is_never_zeros(tmp_path, monkeypatch, cli, damage):
    monkeypatch.setattr(grid, "SHARD_BYTES", 64 * 1024)
    path = write(tmp_path / "store.zarr", {"image": np.ones((12, 128, 128), np.uint8)})
    damage(path / "image/c/1/0/0")
    dataset = chunkstore.open(path)
    assert dataset[[0, 11]]["image"].all()
    with pytest.raises(ChunkstoreError, match=r"'image' is damaged at samples 4, 5, 6, 7: .*c/1/0/0"):
        dataset[:]
    assert "samples 4 to 7" in cli("verify", path).out


def test_a_file_that_is_cut_while_it_is_mapped_is_an_error_and_no_crash(store_path):
    dataset = chunkstore.open(write(store_path, {"image": np.ones((80, 128, 128), np.uint8)}))
    for _ in range(2):
        dataset[:]
    file = stored_ranges(store_path, "image")[-1][0]
    os.truncate(file, file.stat().st_size // 3)
    with pytest.raises(ChunkstoreError, match=r"'image' is damaged at samples \d.*cut short"):
        dataset[:]
    with pytest.raises(ChunkstoreError, match="cut short"):
        read_all(store_path)


def test_damaged_metadata_is_an_error_of_ours_or_harmless(store_path, exhaustive):
    expected = read_all(write_every_kind(store_path, range(3), compression="zstd"))
    files, rng = sorted(store_path.rglob("zarr.json")) if store_path.is_dir() else [store_path], random.Random(0)
    for _ in range(3000 if exhaustive else 30):
        file = rng.choice(files)
        place = (file, rng.randrange(file.stat().st_size), rng.randrange(8))
        flip(*place)
        with contextlib.suppress(ChunkstoreError):
            assert_same(read_all(store_path), expected)
        flip(*place)


def fuzz(strategy, parse, exhaustive):
    @settings(max_examples=20_000 if exhaustive else 60)
    @given(strategy)
    def run(case):
        with contextlib.suppress(ChunkstoreError):
            parse(case)

    run()


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=6)
    | st.sampled_from(["uint8", "text", "/a", "/../a", "O", "(2,)i4"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


def test_fuzzed_manifests_raise_only_our_errors(tmp_path, exhaustive):
    text = plainly(write_every_kind(tmp_path / "store.h5", range(3))).attrs["chunkstore"]

    def places(value, path=()):
        items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        return [each for key, item in items for each in [(*path, key), *places(item, (*path, key))]]

    def parse(changes):
        document = json.loads(text)
        for (*parents, last), value in changes:
            with contextlib.suppress(LookupError, TypeError):
                inner = document
                for key in parents:
                    inner = inner[key]
                inner[last] = value
        document = json.loads(json.dumps(document))  # A change may have given an object a number as a key.
        del document["crc"]  # With a true checksum, so that the rest of the parser is reached.
        document["crc"] = zlib.crc32(json.dumps(document, sort_keys=True, separators=(",", ":")).encode())
        parsed = manifest.parse(json.dumps(document), "store")
        for record in parsed.fields.values():
            check_record(record, parsed.length, "store")
        assert parsed.digest

    scalar = next(at for at, field in enumerate(json.loads(text)["fields"]) if not field["shape"])
    with pytest.raises(ChunkstoreError, match="encoded field has no dimensions"):
        parse([(("fields", scalar, "encoded"), {})])
    fuzz(
        st.lists(st.tuples(st.sampled_from(places(json.loads(text))), JSON), min_size=1, max_size=2), parse, exhaustive
    )
    fuzz(st.binary() | st.text() | JSON | JSON.map(json.dumps), lambda case: manifest.parse(case, "store"), exhaustive)


NUMBERS = st.integers(0, 80) | st.sampled_from([2**64 - 1, 2**63, 2**63 - 1, 2**32])


def test_fuzzed_shard_indexes_raise_only_our_errors(exhaustive):
    def parse(case):
        body, numbers, cut = case
        index = struct.pack("<4Q", *numbers)
        source = MemoryBlob("shard", (body + index + crc32c(index).to_bytes(4, "little"))[cut:])
        for offset, size in shards.read_committed_index(source, shards.Sharding((2,)), len(body))[0].tolist():
            assert (offset, size) == (-1, -1) or 0 <= offset <= offset + size <= source.size

    fuzz(st.tuples(st.binary(max_size=60), st.tuples(*[NUMBERS] * 4), st.integers(0, 40)), parse, exhaustive)


def test_fuzzed_commit_logs_raise_only_our_errors(exhaustive):
    def parse(case):
        entries, junk, size = case
        log = b"".join(struct.pack("<QI", offset, length % 2**32) + data for offset, length, data in entries) + junk
        source = MemoryBlob(
            "file", bytes(64) + log + struct.pack("<QI8s", size or len(log), zlib.crc32(log), b"CHUNKLOG")
        )
        assert all(offset + len(data) <= 64 for offset, data in journal.undo_log(source))

    fuzz(
        st.tuples(
            st.lists(st.tuples(NUMBERS, NUMBERS, st.binary(max_size=8)), max_size=3),
            st.binary(max_size=3),
            st.none() | NUMBERS,
        ),
        parse,
        exhaustive,
    )


def test_fuzzed_idx_files_raise_only_our_errors(tmp_path, exhaustive):
    def parse(case):
        kind, shape, body, zipped, cut = case
        data = struct.pack(f">HBB{len(shape)}I", 0, kind, len(shape), *shape) + body
        data = gzip.compress(data) if zipped else data
        (tmp_path / "idx").write_bytes(data[: len(data) - cut])
        with contextlib.closing(Scratch(tmp_path / "out.h5", False)) as scratch:
            assert read_idx(local_entry(tmp_path / "idx"), scratch).shape == tuple(shape)

    shapes = st.lists(st.integers(0, 3) | st.just(2**32 - 1), max_size=40)
    fuzz(
        st.tuples(st.integers(7, 15), shapes, st.binary(max_size=12), st.booleans(), st.integers(0, 9)),
        parse,
        exhaustive,
    )
