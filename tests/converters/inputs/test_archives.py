"""An archive gives what its unpacked folder gives."""

import contextlib
import functools
import gzip
import io
import os
import pickle
import random
import struct
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest
from archives import KINDS, PicklingExecutor, interrupted, noise, pack, png_bytes, write_tar
from samples import assert_same, column, read_all, save_json

import chunkstore
from chunkstore import DataError
from converters import convert
from converters.inputs import Entry, Scratch, open_input
from converters.inputs.containers import spans, tars

COMMON = [".zip", ".tar", ".tar.gz"]


def make_classes(folder, count=6):
    for number in range(count):
        (folder / "aж猫"[number % 3]).mkdir(exist_ok=True)
        (folder / "aж猫"[number % 3] / f"{number}.png").write_bytes(png_bytes(number))
    return folder


def write_zip(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return path


def write_archive(path, members):
    return write_zip(path, members) if path.suffix == ".zip" else write_tar(path, members)


def assert_equals_folder(archive, folder, path, **options):
    convert(archive, path, **options)
    options.pop("executor", None)
    convert(folder, expected := path.with_name("folder.h5"), **options)
    assert_same(read_all(path), read_all(expected))
    with chunkstore.open(path) as ours, chunkstore.open(expected) as theirs:
        assert ours.fields == theirs.fields


@pytest.mark.parametrize(
    ("suffix", "with_top"), [*((suffix, True) for suffix in KINDS), (".zip", False), (".tar", False)]
)
def test_every_kind_of_archive_equals_its_folder_and_leaves_nothing(source, store_path, caplog, suffix, with_top):
    archive = pack(make_classes(source), suffix, with_top)
    assert_equals_folder(archive, source, store_path)
    assert set(os.listdir(source.parent)) == {"source", archive.name, store_path.name, "folder.h5"}
    assert not caplog.messages


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".zip", {"executor": True}),
        (".tar", {"resize": 4}),
        (".tar.gz", {"executor": True}),
        (".zip", {"keep_encoded": True, "shuffle": 3}),
    ],
    ids=str,
)
def test_options_apply_as_to_a_folder(source, tmp_path, suffix, options):
    (make_classes(source) / "a/bad.png").write_bytes(png_bytes(0)[:60])
    with PicklingExecutor(1) as executor:
        options = {"executor": executor} if "executor" in options else options
        assert_equals_folder(pack(source, suffix), source, tmp_path / "out.zarr", skip_bad=True, **options)
    assert len(os.listdir(tmp_path)) == 4


def test_a_large_stored_member_is_read_only_where_it_is_asked(tmp_path, monkeypatch):
    path = write_zip(tmp_path / "a.zip", [("a.bin", bytes(2**22) + b"end")], zipfile.ZIP_STORED)
    tree, sizes, read = open_input(str(path), Scratch(tmp_path / "out.h5", False)).tree, [], spans.OnDisk.read
    monkeypatch.setattr(spans.OnDisk, "read", lambda self, at, size: sizes.append(size) or read(self, at, size))
    with tree.open("a.bin") as file:
        file.seek(2**22)
        assert file.read() == b"end" and sum(sizes) < 2**19


@pytest.mark.parametrize("suffix", COMMON)
def test_labels_are_found_within_and_an_archive_appends(source, store_path, suffix):
    (make_classes(source, 2) / "notes").mkdir()
    save_json(source / "notes/l.json", {"a/0.png": 5, "ж/1.png": 7})
    convert(archive := pack(source, suffix), store_path, labels="notes/l.json")
    convert(archive, store_path, labels="source/notes/l.json", append=True)
    assert column(store_path, "label") == [5, 7, 5, 7]


def test_zips_are_read_as_macos_and_windows_write_them(tmp_path, store_path):
    names = ["p\\cXX\\0.png", "p\\dog\\1.png", "__MACOSX/p/._0.png", ".DS_Store"]
    path = write_zip(tmp_path / "download", [(name, png_bytes(0)) for name in names])
    path.write_bytes(path.read_bytes().replace(b"cXX", "cé".encode()))
    convert(path, store_path)
    assert column(store_path, "path") == ["cé/0.png", "dog/1.png"]


@pytest.mark.parametrize("suffix", COMMON)
def test_a_conversion_resumes(source, store_path, caplog, suffix):
    interrupted(archive := pack(make_classes(source), suffix), store_path)
    assert_equals_folder(archive, source, store_path)
    assert "after 2 of 6" in caplog.text


def test_a_compressed_tar_is_read_once_from_start_to_end(tmp_path, monkeypatch):
    members = [(f"{number * 7 % 20}.png", png_bytes(number, (150, 150))) for number in range(20)]
    path, reads, read = write_tar(tmp_path / "a.tgz", members, "w:gz"), [], spans.OnDisk.read
    monkeypatch.setattr(spans.OnDisk, "read", lambda self, *place: reads.append(place) or read(self, *place))
    convert(path, tmp_path / "out.h5", shuffle=0)
    assert [offset for offset, _ in reads] == sorted(offset for offset, _ in reads)
    assert path.stat().st_size <= sum(size for _, size in reads) < path.stat().st_size + 2048


@pytest.mark.parametrize("suffix", COMMON)
def test_listing_holds_no_image_and_a_worker_is_sent_only_its_own(source, tmp_path, suffix):
    for number in range(200):
        (source / f"{number}.npy").write_bytes(bytes(100_000))
    archive = pack(source, suffix)
    tracemalloc.start()
    with contextlib.closing(Scratch(tmp_path / "out.h5", True)) as scratch:
        tree = open_input(str(archive), scratch).tree
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(tree.names) == 200 and peak < 8e6
        sent = pickle.dumps(Entry(tree, "7.npy"))
        assert len(sent) < 1500 and pickle.loads(sent).open().read() == bytes(100_000)


@pytest.mark.parametrize("suffix", KINDS)
def test_a_cut_archive_is_refused_by_name_wherever_it_is_cut(source, tmp_path, suffix):
    whole = (archive := pack(make_classes(source, 3), suffix)).read_bytes()
    end = len(whole.rstrip(b"\0")) if suffix == ".tar" else len(whole)
    for size in {*range(0, end, 512 if suffix == ".tar" else 199), end - 1}:
        archive.write_bytes(whole[:size])
        with pytest.raises(DataError, match=f"{archive.name} is cut short"):
            convert(archive, tmp_path / "out.h5", skip_bad=True)


def test_a_hole_in_a_tar_does_not_pass_for_its_end(tmp_path):
    data = bytearray(write_tar(path := tmp_path / "a.tar", [(f"{n}.png", png_bytes(n)) for n in range(4)]).read_bytes())
    data[1024:2048] = bytes(1024)
    path.write_bytes(data)
    with pytest.raises(DataError, match="no header at byte 1,024"):
        convert(path, tmp_path / "out.h5")


@pytest.mark.parametrize("side", [8, 800])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_changed_byte_in_a_zip_fails_its_checksum(source, tmp_path, method, side):
    np.save(source / "0.npy", noise(0, (side, side)))
    path = write_zip(tmp_path / "a.zip", [("0.npy", (source / "0.npy").read_bytes())], method)
    data = bytearray(path.read_bytes())
    data[data.rindex(b"PK\1\2") - 10] ^= 1
    path.write_bytes(data)
    with pytest.raises(DataError, match=r"a\.zip/0\.npy.*damaged"):
        convert(path, tmp_path / "out.h5")


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_a_name_is_only_text(tmp_path, store_path, name):
    (tmp_path / "in").mkdir()
    (outside := tmp_path / "0.png").write_bytes(png_bytes(9))
    path = write_archive(tmp_path / "in" / name, [("../0.png", png_bytes(0)), ("/1.png", png_bytes(1))])
    convert(path, store_path)
    assert_same([each["image"] for each in read_all(store_path)], [noise(0), noise(1)])
    assert outside.read_bytes() == png_bytes(9) and os.listdir(tmp_path / "in") == [name]


def test_links_lead_only_to_members(tmp_path, store_path):
    (outside := tmp_path / "outside.png").write_bytes(png_bytes(9))
    links = [(tarfile.LNKTYPE, "./0.png"), (tarfile.SYMTYPE, "1.png"), (tarfile.SYMTYPE, str(outside))]
    links += [(tarfile.LNKTYPE, "outside.png"), (tarfile.SYMTYPE, "../outside.png"), (tarfile.SYMTYPE, "6.png")]
    path = write_tar(tmp_path / "a.tar", [(f"{n}.png", each) for n, each in enumerate([png_bytes(0), *links])])
    with pytest.raises(DataError, match=r"3\.png.*link that leads to no file.*--skip-bad"):
        convert(path, store_path)
    convert(path, store_path, skip_bad=True)
    assert_same([each["image"] for each in read_all(store_path)], [noise(0)] * 3)
    link = zipfile.ZipInfo("1.png")
    link.external_attr = 0o120777 << 16
    with pytest.raises(DataError, match="link that leads to no file"):
        convert(write_zip(tmp_path / "a.zip", [(link, str(outside))]), tmp_path / "zip.h5")


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_two_members_of_one_name_are_refused(tmp_path, store_path, name):
    path = write_archive(tmp_path / name, [(each, png_bytes(0)) for each in ("0.png", "1.png", "./1.png")])
    with pytest.raises(DataError, match=r"1\.png.*several files of that name"):
        convert(path, store_path)
    convert(path, store_path, skip_bad=True)
    assert column(store_path, "path") == ["0.png"]


def peak_while_refused(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=message):
            convert(path, path.with_name("out.h5"))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@functools.cache
def zipped_zeros(method):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("0.png", png_bytes(0))
        archive.writestr("labels.json", bytes(20_000_000))
    return file.getvalue()


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize(
    ("declared", "message"), [(2**31, "limit is 100 times"), (99, "damaged"), (600_000, "damaged")]
)
def test_a_zip_member_expands_neither_past_the_limit_nor_past_its_own_size(tmp_path, method, declared, message):
    path, data = tmp_path / "a.zip", bytearray(zipped_zeros(method))
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, declared)
    path.write_bytes(data)
    assert peak_while_refused(path, f"labels.json.*{message}") < 10e6


def test_a_tar_stops_expanding_at_the_limit(tmp_path, monkeypatch):
    for module in (spans, tars):
        monkeypatch.setattr(module, "EXPANDED_BYTES", 8 * 2**20)
    info = tarfile.TarInfo("0.png")
    info.size = 2**36
    (path := tmp_path / "a.tgz").write_bytes(gzip.compress(info.tobuf()) + gzip.compress(bytes(2**22)) * 1000)
    assert peak_while_refused(path, "a.tgz expands.*limit is 100 times") < 10e6
    info.type = tarfile.GNUTYPE_LONGNAME
    (path := tmp_path / "a.tar").write_bytes(info.tobuf(tarfile.GNU_FORMAT) + bytes(2**20))
    assert peak_while_refused(path, "header is over the limit") < 10e6


@pytest.mark.parametrize("suffix", COMMON)
def test_any_damage_is_a_clear_error(source, tmp_path, exhaustive, suffix):
    whole, rng = (archive := pack(make_classes(source, 2), suffix)).read_bytes(), random.Random(0)
    refused = 0
    for _ in range(20_000 if exhaustive else 120):
        data = bytearray(whole)
        for at in rng.sample(range(len(whole.rstrip(b"\0"))), rng.randint(1, 4)):
            data[at] = rng.choice([0, 255, ord("7"), rng.randrange(256)])
        archive.write_bytes(data)
        try:
            with contextlib.closing(Scratch(tmp_path / "out.h5", False)) as scratch:
                tree = open_input(str(archive), scratch).tree
                files = [Entry(tree, name).open().read() for name in tree.names]
            assert suffix == ".tar" or set(files) <= {png_bytes(0), png_bytes(1), b""}
        except (DataError, OSError) as error:
            assert archive.name in str(error) if isinstance(error, DataError) else error.strerror
            refused += 1
    assert refused > 20
