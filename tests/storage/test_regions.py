"""The routes that read many tiles in one call, against plain slicing, Blosc itself and zlib."""

import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chunkstore.core import joined_crc32
from chunkstore.storage import codecs, regions, splicing


def cut_into_tiles(picture, tile):
    counts = [-(-size // side) for size, side in zip(picture.shape, tile, strict=True)]
    padded = np.pad(picture, [(0, -size % side) for size, side in zip(picture.shape, tile, strict=True)])
    corners = [np.multiply(place, tile) for place in np.ndindex(*counts)]
    return counts, [padded[tuple(map(slice, corner, corner + tile))] for corner in corners]


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.sampled_from([1, 200, 2**20]), st.integers(0, 2**32))
def test_regions_of_tiles_are_slices_of_their_pictures(tile, slab_bytes, seed):
    rng = np.random.default_rng(seed)
    pictures = [rng.integers(0, 2**16, rng.integers(4, 10, len(tile)), np.uint16) for _ in range(6)]
    counts, tiles = zip(*(cut_into_tiles(each, tile) for each in pictures), strict=True)
    origins, stored = np.cumsum([0, *map(len, tiles)])[:-1], np.concatenate(tiles)
    common, wanted = rng.integers(0, 5, len(tile)), []
    for picture in pictures:
        size = common if rng.random() < 0.6 else rng.integers(np.add(picture.shape, 1))
        start = rng.integers(picture.shape - size + 1)
        wanted.append(tuple(map(slice, start.tolist(), (start + size).tolist())))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(regions, "SLAB_BYTES", slab_bytes)
        found = regions.tiled_regions(stored.__getitem__, tuple(tile), stored.dtype, origins, np.array(counts), wanted)
        for part, picture, region in zip(found, pictures, wanted, strict=True):
            np.testing.assert_array_equal(part, picture[region], strict=True)


@pytest.mark.parametrize("compression", ["zstd", "lz4"])
def test_chunks_decode_together_and_unusual_ones_are_left(compression):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 300, (9, 4096), np.uint16)
    values[2] = rng.integers(0, 2**16, 4096)  # Blosc stores this one as it is.
    chunks = [codecs.encode(row.view(np.uint8), 2, compression, hdf5=True) for row in values]
    chunks[4] = None
    chunks[6] = imagecodecs.blosc_encode(values[6], 1, compressor="zstd", blocksize=1024)
    chunks[8] = chunks[8][:-1]
    out = np.zeros_like(values)
    assert splicing.decode_together(chunks, out.reshape(-1).view(np.uint8)) == [2, 6, 8]
    np.testing.assert_array_equal(out[[0, 1, 3, 5, 7]], values[[0, 1, 3, 5, 7]])
    assert not out[4].any()


@given(st.integers(1, 3000), st.integers(1, 9))
def test_the_crcs_of_pieces_give_that_of_the_whole(size, count):
    pieces = [np.random.default_rng(number).bytes(size) for number in range(count)]
    assert joined_crc32(map(zlib.crc32, pieces), size) == zlib.crc32(b"".join(pieces))
