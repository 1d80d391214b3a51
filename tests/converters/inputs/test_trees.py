"""The contract of `Tree`, which a folder and every kind of archive keep."""

import contextlib
import io
import pickle
import shutil
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from archives import KINDS, pack, write_tar

from converters.inputs import Entry, Scratch, Tree, open_input

LARGE = np.random.default_rng(0).bytes(997) * 300  # Too large to be read at once.
# In the order of a walk: "a" comes before "a b", though "/" sorts after a space.
FILES = {"a/deep/1.bin": b"one", "a/large.bin": LARGE, "a b/empty.bin": b"", "top.txt": b"top", "猫/é.bin": b"cat"}
HIDDEN = [".hidden", "a/.DS_Store", ".git/config", "__MACOSX/a/1.bin", "out.h5.partial"]
METHODS = {"stored": zipfile.ZIP_STORED, "bzip2": zipfile.ZIP_BZIP2, "lzma": zipfile.ZIP_LZMA}
NESTED = ["folder in zip", "zip in tar", "tar in zip"]


def make_folder(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    (folder / "bare").mkdir()
    return folder


def make_source(folder, kind):
    outer = folder.with_name("outer.zip")
    if kind in METHODS:
        with zipfile.ZipFile(outer, "w", METHODS[kind]) as archive:
            for path in folder.rglob("*"):
                archive.write(path, path.relative_to(folder))
        return outer
    if kind == "folder in zip":
        return pack(folder, ".zip") / folder.name
    if kind == "zip in tar":
        return write_tar(folder.with_name("outer.tar"), [("in.zip", pack(folder, ".zip").read_bytes())]) / "in.zip"
    if kind == "tar in zip":
        with zipfile.ZipFile(outer, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(pack(folder, ".tar"), "in.tar")
        return outer / "in.tar"
    return folder if kind == "folder" else pack(folder, kind)


@contextlib.contextmanager
def open_tree(home, kind, files):
    source = make_source(make_folder(home / "source", files), kind)
    if kind != "folder":
        shutil.rmtree(home / "source")
    with contextlib.closing(Scratch(home / "out.zarr", True)) as scratch:
        yield open_input(str(source), scratch).tree


@pytest.fixture(scope="module", params=["folder", *KINDS, *METHODS, *NESTED])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def tree(kind, tmp_path_factory):
    with open_tree(tmp_path_factory.mktemp("tree"), kind, FILES | dict.fromkeys(HIDDEN, b"x")) as tree:
        yield tree


def read(entry):
    with entry.open() as file:
        return file.read()


def test_it_lists_its_files_in_order_and_its_empty_folders(tree):
    assert list(tree.names) == list(FILES)
    assert tree.top_folders() == {"a", "a b", "bare", "猫"}


def test_it_finds_a_file_or_a_folder_or_nothing(tree):
    assert read(tree.find("a/deep/../deep/1.bin")) == b"one"
    assert isinstance(inner := tree.find("a"), Tree) and list(inner.names) == ["deep/1.bin", "large.bin"]
    assert read(inner.find("../top.txt")) == b"top"
    assert str(Entry(inner, "large.bin")) == str(Entry(tree, "a/large.bin"))
    assert tree.find("absent") is None and tree.find("a/dee") is None


def test_a_file_that_is_not_there_is_an_os_error(tree):
    for call in (tree.open, tree.stat):
        with pytest.raises(OSError) as raised:
            call("absent")
        assert raised.value.strerror


def test_a_file_seeks_anywhere(tree):
    with tree.open("a/large.bin") as file:
        assert file.seek(0, io.SEEK_END) == len(LARGE)
        for at in (len(LARGE) - 5, 200_000, 3, 100_001, len(LARGE) + 5):
            assert file.seek(at) == at and file.read(20_000) == LARGE[at : at + 20_000]
        file.seek(0)
        assert file.read() == LARGE


def test_threads_and_workers_read_the_same_bytes_and_sizes(tree):
    entries = [Entry(tree, name) for name in FILES]
    sent = pickle.loads(pickle.dumps(entries))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(read, (entries + sent) * 2)) == [*FILES.values()] * 4
    assert [(str(each), each.stat()) for each in sent] == [(str(each), each.stat()) for each in entries]
    assert [each.stat()[0] for each in entries] == list(map(len, FILES.values()))


def test_the_stamp_changes_with_the_bytes(kind, tmp_path):
    stamps = []
    for data in (b"old", b"new"):
        with open_tree(tmp_path / data.decode(), kind, {"a.bin": data, "b.bin": b""}) as tree:
            stamps.append(tree.stat("a.bin"))
        time.sleep(0.01)  # A file system's clock may tick no faster.
    assert stamps[0] != stamps[1]
