"""What every `Blob` promises, wherever its file is. Slices of `DATA` give the answers."""

import errno
import io
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from chunkstore import DamageError, StoreError
from chunkstore.io import Address, BlobStream, MemoryBlob, local, locate_store, system
from chunkstore.storage.hdf5.journal import RolledBack

DATA = np.random.default_rng(0).bytes(600_000)  # Several pages, of the cache and of metadata.

LOCAL = ["local", "mapped", "unmappable", "without a descriptor"]
REMOTE = ["remote", "paged", "cached", "cached and paged"]
ON_FILES = [*LOCAL, *REMOTE, "rolled back"]


def refuse_to_map(fd, size):
    raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))


@pytest.fixture(params=[*ON_FILES, "in memory"])
def blob(request, tmp_path, monkeypatch):
    kind, path = request.param, tmp_path / "file"
    if kind == "in memory":
        return MemoryBlob("file", DATA)
    path.write_bytes(DATA)
    if kind in REMOTE:
        url = f"{request.getfixturevalue('server').url}/file"
        file = locate_store(Address.of(url, cache_dir=tmp_path / "cache" if "cached" in kind else None)).file()
        return file.for_small_reads() if "paged" in kind else file
    if kind == "rolled back":
        path.write_bytes(bytes(4096) + DATA[4096:70_000] + bytes(900) + DATA[70_900:])
        return RolledBack(locate_store(Address.of(path)).file(), [(0, DATA[:4096]), (70_000, DATA[70_000:70_900])])
    if kind == "unmappable":
        monkeypatch.setattr(system, "map_file", refuse_to_map)
    if kind in ("unmappable", "without a descriptor"):
        monkeypatch.setattr(local, "FILES_SHARE", 0)
    file = locate_store(Address.of(path)).file()
    file.keep()
    if kind == "mapped":
        file.map()
    return file


def by_read(blob, offsets, sizes):
    return list(map(blob.read, offsets, sizes))


def by_read_many(blob, offsets, sizes):
    return list(map(bytes, blob.read_many(np.array(offsets, np.int64), np.array(sizes, np.int64))))


def by_spans(blob, offsets, sizes):
    spans = blob.spans(np.array(offsets, np.int64), np.array(sizes, np.int64))
    return [spans.view(position).tobytes() for position in range(len(spans))]


WAYS = [by_read, by_read_many, by_spans]


def slices(offsets, sizes, data=DATA):
    return [data[offset : offset + size] for offset, size in zip(offsets, sizes, strict=True)]


def test_any_ranges_give_their_bytes_in_the_order_asked_for(blob):
    assert blob.size == len(DATA) and blob.name.endswith("file")
    requests = [
        ([], []),
        ([0, 5000, len(DATA)], [0, 0, 0]),
        ([len(DATA) - 1, 0], [1, 1]),
        ([300, 100, 200, 100, 150], [100, 100, 100, 100, 500]),  # Adjacent, repeated and overlapping.
        ([4090, 65_530, 69_990, 262_140], [12, 12, 1000, 12]),  # Across the edges of pages.
        ([400_000, 7, 400_000], [70_000, 0, 3]),
        (range(500_000, 500_400, 10), [7] * 40),
        ([0], [len(DATA)]),
    ]
    for offsets, sizes in requests:
        for way in WAYS:
            assert way(blob, offsets, sizes) == slices(offsets, sizes)


def test_a_range_outside_the_file_is_damage_and_spoils_no_later_read(blob):
    """A damaged index can ask for anything."""
    end = len(DATA)
    for offset, size in [(end - 1, 2), (end, 1), (end + 1, 0), (-1, 1), (-9, 3), (9, -3), (0, 2**62), (2**62, 2**62)]:
        for way in WAYS:
            with pytest.raises(DamageError, match="file is cut short"):
                way(blob, [10, offset], [10, size])
    assert blob.read(10, 10) == DATA[10:20]


def test_threads_may_read_at_once(blob):
    offsets, sizes = np.random.default_rng(0).integers(1, [[[590_000]], [[9000]]], (2, 6, 8)).tolist()
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(by_spans, [blob] * 6, offsets, sizes)) == list(map(slices, offsets, sizes))


def test_as_a_stream_it_reads_like_a_file(blob):
    streams = BlobStream(blob), io.BytesIO(DATA)
    for offset, whence in [(65_500, os.SEEK_SET), (-80, os.SEEK_CUR), (-30, os.SEEK_END), (9, os.SEEK_END)]:
        found, expected = ((stream.seek(offset, whence), stream.read(100), stream.tell()) for stream in streams)
        assert found == expected


@pytest.mark.parametrize("blob", ON_FILES, indirect=True)
def test_a_file_that_is_cut_once_open_is_an_error_and_no_crash(blob, tmp_path):
    by_spans(blob, range(40), [1] * 40)
    os.truncate(tmp_path / "file", 100_000)
    for way in WAYS:
        with pytest.raises(StoreError, match=r"cut short|has changed"):
            way(blob, [500_000], [10])


@pytest.mark.parametrize("blob", [*LOCAL, *REMOTE], indirect=True)
@pytest.mark.parametrize("is_in_place", [False, True])
def test_other_bytes_never_come_under_the_same_version(blob, tmp_path, is_in_place):
    version = blob.version()
    assert blob.read(0, 10) == DATA[:10] and blob.version() == version
    (other := tmp_path / ("file" if is_in_place else "other")).write_bytes(DATA[::-1])
    os.utime(other, (1, 1))
    other.rename(tmp_path / "file")
    for way in WAYS:
        try:
            found = way(blob, [500_000], [10])
        except StoreError as error:
            assert "has changed since it was opened" in str(error)
        else:
            assert found == slices([500_000], [10]) or (is_in_place and blob.version() != version)
