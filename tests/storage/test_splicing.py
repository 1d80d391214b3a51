"""Decoding and checking many chunks in one call, against Blosc itself and zlib."""

import itertools
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkstore.pixels import Spans
from chunkstore.storage import codecs
from chunkstore.storage.checksums import joined_crc32s
from chunkstore.storage.codecs import splicing


@pytest.mark.parametrize("edges", [[0, 11], [0, 1, 5, 11]])
@pytest.mark.parametrize("compression", ["zstd", "lz4"])
def test_chunks_decode_together_and_unusual_ones_are_left(compression, edges):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 300, (11, 4096), np.uint16)
    values[2] = rng.integers(0, 2**16, 4096)  # Blosc stores this one as it is.
    chunks = [codecs.encode(row.view(np.uint8), 2, compression, hdf5=True) for row in values]
    chunks[4] = b""
    chunks[6] = imagecodecs.blosc_encode(values[6], 1, compressor="zstd", blocksize=1024)
    chunks[7] = imagecodecs.blosc_encode(values[7], 1, compressor="zlib", shuffle=2, blocksize=8192)
    chunks[9] = chunks[9][:-1]
    chunks[10] = chunks[10][:7]
    out, left = np.zeros_like(values), []
    splicer = splicing.Splicer(Spans.of(chunks), 8192, True, lambda run, _: left.extend(range(11)[run]))
    for run in itertools.starmap(slice, itertools.pairwise(edges)):
        splicer.decode(run, out[run])
    assert left == [2, 4, 6, 9, 10]
    np.testing.assert_array_equal(out[[0, 1, 3, 5, 7, 8]], values[[0, 1, 3, 5, 7, 8]])


def test_single_bytes_decode_under_any_shuffle_and_are_not_unshuffled(monkeypatch):
    values = np.random.default_rng(0).integers(0, 4, (3, 4096), np.uint8)
    options = {"compressor": "zstd", "blocksize": 4096}
    chunks = [imagecodecs.blosc_encode(row, 1, shuffle=shuffle, **options) for shuffle, row in enumerate(values)]
    out, decode, shuffles = np.zeros_like(values), imagecodecs.blosc2_decode, []

    def watched(frame, **options):
        shuffles.append(frame[2] & 0b101)
        return decode(frame, **options)

    monkeypatch.setattr(imagecodecs, "blosc2_decode", watched)
    splicing.Splicer(Spans.of(chunks), 4096, True, None).decode(slice(0, 3), out)
    np.testing.assert_array_equal(out, values)
    assert shuffles == [0, 0b100]


@settings(max_examples=40)
@given(st.integers(1, 3000), st.lists(st.integers(0, 70), min_size=1, max_size=4))
def test_the_crcs_of_pieces_give_those_of_runs_of_them(size, counts):
    pieces = [np.random.default_rng(number).bytes(size) for number in range(sum(counts))]
    edges = [0, *itertools.accumulate(counts)]
    expected = [zlib.crc32(b"".join(pieces[start:stop])) for start, stop in itertools.pairwise(edges)]
    assert joined_crc32s(np.array(list(map(zlib.crc32, pieces)), np.int64), size, edges) == expected
