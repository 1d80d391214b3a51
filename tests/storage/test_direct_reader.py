"""The direct reader gives what h5py and zarr-python give, or leaves the array to them."""

import ctypes
import gzip
import json

import h5py
import hdf5plugin
import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import assert_reads_as

import chunkstore
from chunkstore import ChunkstoreError

VALUES = np.arange(1, 71, dtype="uint16").reshape(7, 10) * 301


@st.composite
def arrays(draw):
    shape = draw(st.lists(st.integers(1, 9), min_size=1, max_size=4))
    dtype = np.dtype(draw(st.sampled_from(["?", "u1", "<u2", ">u2", ">i4", "<i8", "<f2", ">f4", "<f8", ">c8"])))
    top = draw(st.sampled_from([2, 100, 2**16]))
    values = (
        np.random.default_rng(draw(st.integers(0, 9)))
        .integers(top, size=shape)
        .astype("float32" if dtype.kind == "f" else "int64")
    )
    chunks = tuple(draw(st.integers(1, size)) for size in shape)
    written = tuple(slice(draw(st.just(size) | st.integers(0, size))) for size in shape)
    with np.errstate(all="ignore"):
        return values.astype(dtype), chunks, written


HDF5_FILTERS = [
    ({}, True),
    ({"compression": "gzip"}, True),
    ({"shuffle": True}, True),
    ({"fletcher32": True}, True),
    ({"compression": "gzip", "shuffle": True, "fletcher32": True}, True),
    (dict(hdf5plugin.Blosc("lz4")), True),
    (dict(hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE), shuffle=True), True),
    (dict(hdf5plugin.Zstd()), True),
    ({"compression": "lzf"}, False),
]


@st.composite
def creation_properties(draw):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(draw(st.sampled_from([h5py.h5d.ALLOC_TIME_DEFAULT, h5py.h5d.ALLOC_TIME_EARLY])))
    return properties


@settings(max_examples=100)
@given(
    arrays(),
    st.sampled_from([None, *HDF5_FILTERS]),
    st.sampled_from([0, 512]),
    st.sampled_from(["earliest", "latest"]),
    st.lists(st.sampled_from([0, 0, 5, None]), min_size=4, max_size=4),
    creation_properties(),
    st.sampled_from([0, 0, -1, 3]),
)
def test_any_hdf5_layout_reads_as_h5py_does(
    tmp_path_factory, case, filters, user_block, libver, room, properties, growth
):
    values, chunks, written = case
    path = tmp_path_factory.mktemp("hdf5") / "any.bin"
    limits = tuple(None if more is None else size + more for size, more in zip(values.shape, room, strict=False))
    options = {"chunks": chunks, "maxshape": limits, **filters[0]} if filters else {}
    with h5py.File(path, "w", userblock_size=user_block, libver=libver) as file:
        fill = values.dtype.type(1)
        array = file.create_dataset("a/b c", values.shape, values.dtype, fillvalue=fill, dcpl=properties, **options)
        array[written] = values[written]
        if filters and growth:
            array.resize([np.clip(size + growth, 1, most) for size, most in zip(values.shape, limits, strict=True)])
    with h5py.File(path) as file:
        expected = file["a/b c"][...]
    # Filtered chunks that may be of full size at an edge could be unfiltered ones, so those may go either way.
    is_sure = not filters or not filters[0] or not np.remainder(expected.shape, chunks).any()
    is_plain = not filters or ((limits.count(None) != 1 or limits[0] is None) and not user_block)
    direct = (not filters or filters[1]) if is_sure and is_plain and values[written].size else None
    assert_reads_as(path, "a/b c", expected, direct)


@pytest.mark.parametrize("options", [{}, {"chunks": (2, 4)}, {"chunks": (2, 4), "compression": "gzip"}])
@pytest.mark.parametrize("is_prepended", [False, True])
def test_a_user_block_moves_no_value(tmp_path, options, is_prepended):
    path = tmp_path / "matlab.mat"
    with h5py.File(path, "w", userblock_size=0 if is_prepended else 1024) as file:
        file.create_dataset("x", data=VALUES, **options)
    path.write_bytes(bytes(1024 * is_prepended) + path.read_bytes())
    assert_reads_as(path, "x", VALUES, direct=not options or h5py.version.hdf5_version_tuple >= (1, 14, 4))


def test_an_hdf5_that_ignores_user_blocks_is_left_to_read_them(tmp_path, monkeypatch):
    monkeypatch.setattr(h5py.version, "hdf5_version_tuple", (1, 14, 3))
    with h5py.File(tmp_path / "matlab.mat", "w", userblock_size=512) as file:
        file.create_dataset("x", data=VALUES, chunks=(2, 4))
    assert_reads_as(tmp_path / "matlab.mat", "x", VALUES, direct=False)


@pytest.mark.parametrize("step", ["shuffle", "deflate", "fletcher32"])
@pytest.mark.parametrize("chunks", [(2, 10), (7, 4), (3, 3)])
def test_edge_chunks_that_are_stored_unfiltered(tmp_path, step, chunks):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk(chunks)
    dont_filter_partial_chunks = 2  # h5py has no call for it.
    assert not ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(
        ctypes.c_int64(properties.id), dont_filter_partial_chunks
    )
    getattr(properties, f"set_{step}")()
    with h5py.File(tmp_path / "edges.h5", "w", libver="latest") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.STD_U16LE, h5py.h5s.create_simple(VALUES.shape), properties)
        file["x"][...] = VALUES
    assert_reads_as(tmp_path / "edges.h5", "x", VALUES, direct=False)


def test_a_fill_value_that_is_never_applied(tmp_path):
    with h5py.File(tmp_path / "unfilled.h5", "w") as file:
        file.create_dataset("x", (7, 10), "uint16", chunks=(1, 10), fillvalue=9, fill_time="never")[:2] = VALUES[:2]
    with h5py.File(tmp_path / "unfilled.h5") as file:
        assert_reads_as(tmp_path / "unfilled.h5", "x", file["x"][...], direct=True)


ZARR_CODECS = [
    ({"compressors": None}, True),
    ({"compressors": zarr.codecs.ZstdCodec(checksum=True)}, True),
    ({"compressors": [zarr.codecs.GzipCodec(), zarr.codecs.Crc32cCodec()]}, True),
    ({"compressors": zarr.codecs.BloscCodec(), "serializer": zarr.codecs.BytesCodec(endian="big")}, True),
    (
        {
            "compressors": None,
            "serializer": zarr.codecs.BytesCodec(endian="big"),
            "chunk_key_encoding": {"name": "v2", "separator": "."},
        },
        True,
    ),
    ({"compressors": [zarr.codecs.GzipCodec(), zarr.codecs.ZstdCodec()]}, False),
    ({"zarr_format": 2, "compressors": None}, True),
    (
        {"zarr_format": 2, "compressors": numcodecs.Blosc(), "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        True,
    ),
    ({"zarr_format": 2, "compressors": numcodecs.Zlib()}, True),
    ({"zarr_format": 2, "compressors": numcodecs.GZip(), "filters": [numcodecs.Shuffle(1)]}, None),
    ({"zarr_format": 2, "compressors": numcodecs.BZ2()}, False),
    ({"zarr_format": 2, "order": "F"}, False),
]


@settings(max_examples=50)
@given(
    arrays(),
    st.sampled_from(ZARR_CODECS),
    st.sampled_from([None, "start", "end"]),
    st.lists(st.integers(1, 3), min_size=4, max_size=4),
)
def test_any_zarr_layout_reads_as_zarr_python_does(tmp_path_factory, case, codecs, index_location, multiples):
    (values, chunks, written), (options, direct) = case, codecs
    chunks = tuple(max(chunk, size // 3) for chunk, size in zip(chunks, values.shape, strict=True))
    path = tmp_path_factory.mktemp("zarr") / "any"
    if index_location and "zarr_format" not in options:
        shape = tuple(chunk * multiple for chunk, multiple in zip(chunks, multiples, strict=False))
        options = options | {"shards": {"shape": shape, "index_location": index_location}}
    array = zarr.create_array(
        path, shape=values.shape, dtype=values.dtype, chunks=chunks, fill_value=values.dtype.type(1), **options
    )
    if values[written].size:
        array[written] = values[written]
    assert_reads_as(path, "/", zarr.open(path, mode="r")[...], direct)


def edit(path, change):
    document = json.loads(path.read_bytes())
    change(document)
    path.write_text(json.dumps(document))


def sharding(document):
    return document["codecs"][0]["configuration"]


UNKNOWN = {
    "key": lambda document: document.update(offset=3),
    "optional key": lambda document: document.update(note={"name": "note", "must_understand": False}),
    "transformer": lambda document: document.update(storage_transformers=[{"name": "moved"}]),
    "type": lambda document: document.update(data_type="bfloat16"),
    "grid": lambda document: document["chunk_grid"].update(name="staggered"),
    "grid option": lambda document: document["chunk_grid"]["configuration"].update(origin=[1, 0]),
    "encoding": lambda document: document["chunk_key_encoding"].update(name="hashed"),
    "encoding option": lambda document: document["chunk_key_encoding"]["configuration"].update(suffix=".bin"),
    "fill": lambda document: document.update(fill_value="0x7fc00001"),
    "shard option": lambda document: sharding(document).update(order="F"),
    "index location": lambda document: sharding(document).update(index_location="middle"),
    "byte order": lambda document: sharding(document)["codecs"][0].pop("configuration"),
    "bytes option": lambda document: sharding(document)["codecs"][0]["configuration"].update(bits=12),
    "codec": lambda document: sharding(document)["codecs"][1].update(name="other.zstd"),
    "codec option": lambda document: sharding(document)["codecs"][1]["configuration"].update(dictionary="d"),
}


@pytest.mark.parametrize("change", UNKNOWN)
def test_zarr_metadata_that_is_not_understood_is_left_to_zarr_python(tmp_path, cli, change):
    group = zarr.create_group(tmp_path / "odd.zarr")
    for name in ("odd", "plain"):
        group.create_array(name, shape=VALUES.shape, dtype="float32", chunks=(2, 5), shards=(4, 10))[...] = VALUES
    edit(tmp_path / "odd.zarr/odd/zarr.json", UNKNOWN[change])
    try:
        expected = zarr.open_array(tmp_path / "odd.zarr/odd", mode="r")[...]
    except (ValueError, TypeError, KeyError):
        with pytest.raises(ChunkstoreError, match=r"/odd .* cannot be read: .*; choose other arrays with fields"):
            chunkstore.open(tmp_path / "odd.zarr")
    else:
        assert_reads_as(tmp_path / "odd.zarr", "odd", expected, direct=False)
    assert_reads_as(tmp_path / "odd.zarr", "plain", VALUES.astype("float32"), direct=True)
    arrays = json.loads(cli("inspect", tmp_path / "odd.zarr", "--json", "--stats").out)["arrays"]
    assert arrays["/odd"]["advice"] and not arrays["/odd"]["direct"] and "stats" in arrays["/plain"]
    shown = cli("inspect", tmp_path / "odd.zarr")
    assert shown.status == 0 and shown.out.count("!") == 1 and "plain  float32 (7, 10)" in shown.out


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("fill", [np.nan, -np.inf, 0.1, complex(1, np.inf), True, 2**63 - 1])
def test_unwritten_zarr_chunks_are_the_fill_value(tmp_path, zarr_format, fill):
    dtype = "float32" if isinstance(fill, float) else type(fill)
    array = zarr.create_array(tmp_path / "a", shape=(3, 2), dtype=dtype, fill_value=fill, zarr_format=zarr_format)
    assert_reads_as(tmp_path / "a", "/", array[...], direct=True)


def halves(data):
    return data[:9], data[9:]


@pytest.mark.parametrize(
    ("codec", "encode"),
    [
        (numcodecs.GZip(), lambda data: b"".join(map(gzip.compress, halves(data)))),
        (numcodecs.GZip(), lambda data: gzip.compress(b"") + gzip.compress(data)),
        (numcodecs.GZip(), lambda data: gzip.compress(data) + bytes(7)),
        (numcodecs.Zlib(), lambda data: numcodecs.Zlib().encode(data) + bytes(7)),
        (numcodecs.Blosc(), lambda data: numcodecs.Blosc().encode(data) + bytes(16)),
        (numcodecs.Zstd(), lambda data: b"".join(map(numcodecs.Zstd().encode, halves(data)))),
    ],
)
def test_chunks_of_several_members_or_with_padding(tmp_path, codec, encode):
    zarr.create_array(tmp_path / "a", data=VALUES * 0, chunks=VALUES.shape, compressors=codec, zarr_format=2)
    (tmp_path / "a/0.0").write_bytes(encode(VALUES.tobytes()))
    assert_reads_as(tmp_path / "a", "/", VALUES, direct=True)
    for damaged in (encode(VALUES.tobytes())[:-30], encode(VALUES.tobytes()[:-2]), encode(VALUES.tobytes() + b"12")):
        (tmp_path / "a/0.0").write_bytes(damaged)
        with pytest.raises(chunkstore.DamageError):
            chunkstore.open(tmp_path / "a")[0]


@pytest.mark.parametrize("kind", ["hdf5", "zarr", "shards"])
def test_many_blosc_tiles_of_which_some_are_unwritten_or_incompressible(tmp_path, kind):
    rng, layout = np.random.default_rng(0), {"shape": (3, 200, 170), "dtype": "uint16", "chunks": (1, 16, 16)}
    values = rng.integers(0, 9, (2, 150, 170), np.uint16)
    values[:, 30:70, 20:90] = rng.integers(0, 2**16, (2, 40, 70))  # HDF5 then skips its filter.
    path = tmp_path / ("store.h5" if kind == "hdf5" else "store.zarr")
    if kind == "hdf5":
        with h5py.File(path, "w") as file:
            array = file.create_dataset("x", fillvalue=7, **layout, **hdf5plugin.Blosc("zstd"))
            array[:2, :150] = values
            expected = array[:]
    else:
        options = {"compressors": zarr.codecs.BloscCodec(), "shards": (1, 64, 96) if kind == "shards" else None}
        array = zarr.open_group(path, mode="w").create_array("x", fill_value=7, **layout, **options)
        array[:2, :150] = values
        expected = array[:]
    assert_reads_as(path, "x", expected, direct=True)
