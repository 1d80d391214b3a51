"""The routes that read many tiles in one call, against plain slicing, Blosc itself and zlib."""

import itertools
import zlib
from functools import partial

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chunkstore.core import joined_crc32s
from chunkstore.io import MappedRanges, ScatteredRanges
from chunkstore.storage import codecs, splicing, tiles


def cut_into_tiles(picture, tile):
    counts = [-(-size // side) for size, side in zip(picture.shape, tile, strict=True)]
    padded = np.pad(picture, [(0, -size % side) for size, side in zip(picture.shape, tile, strict=True)])
    corners = [np.multiply(place, tile) for place in np.ndindex(*counts)]
    return counts, [padded[tuple(map(slice, corner, corner + tile))] for corner in corners]


def runs_in_one_buffer(stored, numbers, edges):
    room = np.empty_like(stored, shape=(len(numbers), *stored.shape[1:]))
    for start, stop in itertools.pairwise(edges):
        room[: stop - start] = stored[numbers[start:stop]]
        yield room[: stop - start]


BUDGETS = st.sampled_from([1, 40, 200, 2**20])
TARGETS = st.none() | st.tuples(
    st.sampled_from([np.uint16, np.float32]), st.sampled_from("CF"), st.sampled_from([0, -1])
)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), BUDGETS, BUDGETS, TARGETS, st.integers(0, 2**32))
def test_regions_of_tiles_are_slices_of_their_pictures(tile, run_bytes, planned_bytes, target_kind, seed):
    rng = np.random.default_rng(seed)
    pictures = [rng.integers(0, 2**16, rng.integers(4, 10, len(tile)), np.uint16) for _ in range(6)]
    counts, cut = zip(*(cut_into_tiles(each, tile) for each in pictures), strict=True)
    origins, stored = np.cumsum([0, *map(len, cut)])[:-1], np.concatenate(cut)
    common, wanted = rng.integers(0, 5, len(tile)), []
    for picture in pictures:
        size = common if rng.random() < 0.4 else rng.integers(np.add(picture.shape, 1))
        start = rng.integers(picture.shape - size + 1)
        wanted.append(tuple(map(slice, start.tolist(), (start + size).tolist())))
    expected = [picture[region] for picture, region in zip(pictures, wanted, strict=True)]
    targets = None
    if target_kind:
        dtype, order, flipped = target_kind
        expected = [each.astype(dtype) for each in expected]
        targets = [np.flip(np.ones(each.shape, dtype, order), flipped) for each in expected]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "RUN_BYTES", run_bytes)
        patch.setattr(tiles, "MOST_LOCKED_ITEMS", seed % 4)
        patch.setattr(tiles, "PLANNED_BYTES", planned_bytes)
        read = partial(runs_in_one_buffer, stored)
        found = tiles.tiled_regions(read, tuple(tile), stored.dtype, origins, np.array(counts), wanted, targets)
        for part, values in zip(found, expected, strict=True):
            np.testing.assert_array_equal(part, values, strict=True)
    for target, values in zip(targets or [], expected, strict=False):
        np.testing.assert_array_equal(target, values)


def scattered(chunks):
    """In two files, by turns, and not in order."""
    sizes, parts = np.array([len(chunk) for chunk in chunks]), []
    for first in (0, 1):
        positions = np.arange(first, len(chunks), 2)[::-1]
        positions = positions[sizes[positions] > 0]
        file = np.frombuffer(b"".join(chunks[at] for at in positions), np.uint8)
        parts.append(MappedRanges(file, np.cumsum(sizes[positions]) - sizes[positions], positions))
    return ScatteredRanges(parts, sizes)


@pytest.mark.parametrize("edges", [[0, 11], [0, 1, 5, 5, 11]])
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
    out, stored, left = np.zeros_like(values), scattered(chunks), []
    outs = [out[start:stop].reshape(-1).view(np.uint8).data for start, stop in itertools.pairwise(edges)]
    list(splicing.Spliced(stored, 8192, lambda position, _: left.append(position)).decode(edges, outs))
    assert left == [2, 4, 6, 9, 10]
    np.testing.assert_array_equal(out[[0, 1, 3, 5, 7, 8]], values[[0, 1, 3, 5, 7, 8]])
    assert [stored[position].tobytes() for position in range(11)] == chunks


def test_single_bytes_decode_under_any_shuffle_and_are_not_unshuffled(monkeypatch):
    values = np.random.default_rng(0).integers(0, 4, (3, 4096), np.uint8)
    options = {"compressor": "zstd", "blocksize": 4096}
    chunks = [imagecodecs.blosc_encode(row, 1, shuffle=shuffle, **options) for shuffle, row in enumerate(values)]
    out, decode, shuffles = np.zeros_like(values), imagecodecs.blosc2_decode, []

    def watched(frame, **options):
        shuffles.append(frame[2] & 0b101)
        return decode(frame, **options)

    monkeypatch.setattr(imagecodecs, "blosc2_decode", watched)
    list(splicing.Spliced(scattered(chunks), 4096, None).decode([0, 3], [out.reshape(-1).data]))
    np.testing.assert_array_equal(out, values)
    assert shuffles == [0, 0b100]


@given(st.integers(1, 3000), st.lists(st.integers(0, 70), min_size=1, max_size=4))
def test_the_crcs_of_pieces_give_those_of_runs_of_them(size, counts):
    pieces = [np.random.default_rng(number).bytes(size) for number in range(sum(counts))]
    edges = [0, *itertools.accumulate(counts)]
    expected = [zlib.crc32(b"".join(pieces[start:stop])) for start, stop in itertools.pairwise(edges)]
    assert joined_crc32s(np.array(list(map(zlib.crc32, pieces)), np.int64), size, edges) == expected
