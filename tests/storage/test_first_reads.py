"""Raw chunks are checked when an open store first reads them, and before they are cached or copied."""

import numpy as np
import pytest
from damaging import flip, stored_ranges
from samples import write

import chunkstore
from benchmarks.server import FileServer
from chunkstore import DamageError, Field, Loader
from chunkstore.storage import checksums
from chunkstore.transforms import CenterCrop
from converters import convert

# The size of an image, its field's shape and its array.
KINDS = {
    "several to a chunk": (16, (16, 16), "image"),
    "one to a chunk": (100, (100, 100), "image"),
    "tiled": (1100, (1100, 1100), "image"),
    "ragged": (100, (None, None), "image/data"),
}


@pytest.fixture(params=KINDS)
def damage(request, store_path):
    """Writes a store, and gives what flips a bit of its first pixel."""
    side, shape, array = KINDS[request.param]
    write(store_path, {"image": list(np.zeros((3, side, side), np.uint8))}, {"image": Field("uint8", shape)})
    file, start, _ = stored_ranges(store_path, array)[0]
    return lambda: flip(file, start)


COPIES = {
    "extend": lambda dataset, folder: write(folder / "copy.h5", dataset, dataset.fields),
    "save": lambda dataset, folder: dataset.save(folder / "copy.h5"),
    "preload": lambda dataset, folder: Loader(dataset, preload=True),
    "blocks": lambda dataset, folder: list(Loader(dataset, 2, "block")),
    "verify": lambda dataset, folder: list(Loader(dataset, 2, verify=True)),
}
READS = {
    "index": lambda dataset, folder: dataset[0],
    "batch": lambda dataset, folder: dataset[[2, 0]],
    "region": lambda dataset, folder: dataset.read(0, np.s_[:4, :4]),
    "column": lambda dataset, folder: dataset.column("image"),
    "loader": lambda dataset, folder: list(Loader(dataset, 2, True)),
    "crops": lambda dataset, folder: list(Loader(dataset, 2, transforms=[CenterCrop(1100)])),
    "concat": lambda dataset, folder: chunkstore.concat([dataset, dataset])[[0, 4]],
}


def test_a_flipped_bit_is_never_a_value(store_path, tmp_path, damage):
    damage()
    for read in (READS | COPIES).values():
        dataset = chunkstore.open(store_path)
        for _ in range(2):  # A chunk that failed does not count as checked.
            with pytest.raises(DamageError, match=r"'image' is damaged at samples? [0-2]"):
                read(dataset, tmp_path)
    with pytest.raises(DamageError):
        convert(store_path, tmp_path / "copy.zarr")
    assert next(iter(Loader(store_path, verify=False)))["image"][0, 0, 0] == 1


def test_a_copy_is_checked_even_if_its_chunks_have_been_before(store_path, tmp_path, damage):
    dataset = chunkstore.open(store_path)
    dataset[:]
    damage()
    for copy in COPIES.values():
        with pytest.raises(chunkstore.StoreError, match=r"damaged|changed"):
            copy(dataset, tmp_path)


def test_a_flipped_bit_is_not_served_from_the_cache_dir(store_path, tmp_path, damage):
    pytest.importorskip("obstore")
    damage()
    with FileServer(tmp_path).running() as server:
        for _ in range(2):
            with pytest.raises(DamageError, match="'image' is damaged at sample 0"):
                chunkstore.open(f"{server.url}/{store_path.name}", cache_dir=tmp_path / "cache")[0]


def test_each_chunk_is_checked_once_and_many_in_a_call(store_path, monkeypatch):
    write(store_path, {"image": np.zeros((4200, 32, 32), np.uint8)})
    list(Loader(store_path, 256, True, num_workers=0))  # The tables that join CRCs are made once in a process.
    sizes, crc32 = [], checksums.crc32
    monkeypatch.setattr(checksums, "crc32", lambda data: (sizes.append(len(data)), crc32(data))[1])
    loader = Loader(store_path, 256, True, num_workers=0)
    list(loader)
    assert 4200 * 1024 <= sum(sizes) < 4200 * 1024 * 1.1 and len(sizes) < 30
    sizes.clear()
    list(loader)
    assert not sizes
