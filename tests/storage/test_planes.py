"""The Blosc frames that are put together here, as Blosc itself and the plain libraries read them."""

import imagecodecs
import numcodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from samples import assert_same, plainly

import chunkstore
from chunkstore.storage import codecs
from chunkstore.storage.codecs import planes

ZSTD_MAGIC = bytes.fromhex("28b52ffd")
DECODERS = [imagecodecs.blosc_decode, imagecodecs.blosc2_decode, numcodecs.Blosc().decode]
KINDS = {
    "constant": lambda rng, size: np.full(size, rng.integers(256)),
    "noise": lambda rng, size: rng.integers(0, 256, size),
    "faint noise": lambda rng, size: rng.normal(128, rng.uniform(0.3, 40), size) % 256,
    "runs": lambda rng, size: rng.integers(0, 4, size).repeat(rng.integers(1, 700))[:size],
    "pattern": lambda rng, size: np.resize(rng.integers(0, 256, rng.integers(1, 900)), size),
}


def encoded(values):
    return bytes(codecs.encode(values.reshape(-1).view(np.uint8), values.itemsize, "zstd", hdf5=False))


def by_blosc(values):
    return imagecodecs.blosc_encode(values, 1, compressor="zstd", shuffle=1, blocksize=values.nbytes)


def zstd_frames(frame):
    return [ZSTD_MAGIC + part for part in frame.split(ZSTD_MAGIC)[1:]]


@given(
    st.sampled_from([1, 2, 4, 8, 16]).flatmap(lambda count: st.tuples(*[st.sampled_from(list(KINDS))] * count)),
    st.sampled_from([100, 4095, 4096, 4097, 16_384, 140_001]),
    st.integers(0, 2**32),
)
def test_every_blosc_reads_the_values_back(kinds, size, seed):
    rng = np.random.default_rng(seed)
    values = np.stack([KINDS[kind](rng, size) for kind in kinds], axis=1).astype(np.uint8).view(f"V{len(kinds)}")
    frame = encoded(values)
    assert all(bytes(decode(frame)) == values.tobytes() for decode in DECODERS)
    assert len(frame) <= values.nbytes + 16  # The room that Blosc's readers may count on.


def test_a_plane_that_is_nearly_noise_is_left_as_it_is():
    values = np.random.default_rng(0).normal(1000, 45, 16_384).astype(np.uint16)
    low, high = zstd_frames(encoded(values))
    assert len(imagecodecs.zstd_encode(values.astype(np.uint8), 1)) < 16_384
    assert low.endswith(values.astype(np.uint8).tobytes())
    assert imagecodecs.zstd_decode(high) == (values >> 8).astype(np.uint8).tobytes()


def test_short_repeats_give_way_to_plain_entropy_coding():
    values = np.random.default_rng(0).normal(1024, 45, 16_384).astype(np.uint16)
    _, high = zstd_frames(encoded(values))
    assert high[-1] == 0  # A zstd block of literals alone ends with its count of repeats.
    assert len(high) < 16_384 / 6


@pytest.mark.parametrize(("period", "factor"), [(300, 251), (16_384, 257)], ids=["within a plane", "between planes"])
def test_repeats_that_matter_are_kept(period, factor):
    values = np.resize(np.random.default_rng(0).integers(0, 100, period, np.uint16), 16_384) * factor
    assert len(encoded(values)) < 1.12 * len(by_blosc(values))


def test_a_large_chunk_keeps_repeats_that_lie_far_apart():
    values = np.resize(np.random.default_rng(0).integers(0, 4096, 50_001, np.uint16), 262_144)
    assert len(encoded(values)) < 1.12 * len(by_blosc(values)) < values.nbytes / 3


def test_whole_camera_frames_grow_little(shared):
    for path in (shared / "camera12").glob("*.tif"):
        frame = tifffile.imread(path)[:512, :512].copy()
        assert len(encoded(frame)) < 1.12 * len(by_blosc(frame))


def test_chunks_splice_with_those_that_blosc_wrote():
    values = np.random.default_rng(0).normal(1000, 45, 16_384).astype(np.uint16)
    assert encoded(values)[:12] == by_blosc(values)[:12]


@pytest.mark.parametrize("dtype", ["uint16", "int32", "float32", "float64"])
def test_camera_frames_grow_little_and_plain_libraries_read_them(shared, store_path, dtype):
    files = sorted((shared / "camera12").glob("*.tif"))
    frames = np.stack([tifffile.imread(path)[:256, :256] for path in files]).astype(dtype)
    for frame in frames:
        assert planes.frame(frame.reshape(-1).view(np.uint8), frame.itemsize) is not None
        assert len(encoded(frame)) < 1.12 * len(by_blosc(frame))
    with chunkstore.Writer(store_path, compression="zstd") as writer:
        writer.extend({"image": frames})
    assert_same(plainly(store_path)["image"][:], frames)
    assert_same(chunkstore.open(store_path)[:]["image"], frames)
