"""What every `Location` promises, for a folder on a disk, on a web server and in a bucket."""

import threading

import pytest
import zarr
from serving import upload

from chunkstore import StoreError
from chunkstore.io import Address, local, locate_store

FILES = {"zarr.json": b"{}", "a/0": b"zero", "a/b c/1": b"one", "a/é#%25": b"odd", "empty": b""}
LISTABLE = ["local", "without a descriptor", "bucket"]


@pytest.fixture(params=[*LISTABLE, "web", "cached"])
def place(request, tmp_path, monkeypatch):
    """A function that puts files in one folder, and gives that folder's location."""
    kind, folder = request.param, tmp_path / "folder"
    if kind == "without a descriptor":
        monkeypatch.setattr(local, "FOLDERS_SHARE", 0)

    def place(files):
        for key, content in files.items():
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(content)
        if kind == "bucket":
            options = request.getfixturevalue("s3")
            return locate_store(Address.of(upload(folder, options, tmp_path.name), options))
        if kind in ("web", "cached"):
            url = f"{request.getfixturevalue('server').url}/folder"
            return locate_store(Address.of(url, cache_dir=tmp_path / "cache" if kind == "cached" else None))
        return locate_store(Address.of(folder))

    return place


def test_files_are_found_by_their_keys_and_nothing_else_is(place):
    location = place(FILES)
    for key, content in [*FILES.items()] * 2:
        assert location.read(key) == content and location.version(key).size == len(content)
        for blob in (location.file(key), location.whole_file(key)):
            assert blob.read(0, blob.size) == content and blob.name.endswith(f"folder/{key}")
    assert location.file() is None  # It is a folder.
    for key in ("absent", "a", "a/b c", "a/0/below", "a/zarr.json"):
        assert [find(key) for find in (location.file, location.whole_file, location.read, location.version)] == [
            None
        ] * 4


def test_a_file_that_is_rewritten_has_another_version_and_is_read_anew(place):
    location = place(FILES)
    version = location.version("a/0")
    assert location.read("a/0") == b"zero" and location.version("a/0") == version
    place({"a/0": b"naught"})
    assert location.read("a/0") == b"naught" and location.version("a/0") != version


@pytest.mark.parametrize("place", LISTABLE, indirect=True)
def test_a_folder_lists_what_is_directly_in_it(place):
    location = place(FILES)
    assert location.can_list and sorted(location.names("")) == ["a", "empty", "zarr.json"]
    assert sorted(location.names("a")) == ["0", "b c", "é#%25"]
    assert list(location.names("a", folders_only=True)) == ["b c"]


def test_zarr_python_reads_the_same_folder(place):
    documents = {}
    zarr.create_array(documents, name="x", shape=(3,), dtype="uint8")[:] = [1, 2, 3]
    location = place({key: buffer.to_bytes() for key, buffer in documents.items()})
    assert location.through_library(lambda: zarr.open_array(location.zarr_path("x"), mode="r")[:]).tolist() == [1, 2, 3]


def test_each_item_is_worked_on_once_and_an_error_arrives_when_all_work_has_stopped(place):
    location, seen, failure = place(FILES), [], StoreError("no")
    for count in (0, 1, 100):
        location.each(seen.append, range(count))
        assert sorted(seen) == list(range(count))
        seen.clear()

    def work(item):
        seen.append(threading.current_thread())
        if item == 3:
            raise failure

    with pytest.raises(StoreError) as raised:
        location.each(work, range(100))
    assert raised.value is failure and not any(each.is_alive() for each in set(seen) - {threading.current_thread()})
