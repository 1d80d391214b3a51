"""The names in a zip are never guessed."""

import io
import struct
import zipfile
import zlib

import pytest
from PIL import Image

import chunkstore


def zipped(path, folder, extra=b""):
    """Of the classes `cat` and `folder`, which is written as these bytes, with no flag for UTF-8."""
    Image.new("L", (4, 4)).save(image := io.BytesIO(), "png")
    stand_in = "Q" * len(folder)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("cat/0.png", image.getvalue())
        info = zipfile.ZipInfo(f"{stand_in}/0.png")
        info.extra = extra
        archive.writestr(info, image.getvalue())
    path.write_bytes(path.read_bytes().replace(f"{stand_in}/".encode(), folder + b"/"))
    return path


def unicode_path(name, written):
    """As section 4.6.9 of the zip specification lays it out."""
    return struct.pack("<HHBI", 0x7075, 5 + len(name.encode()), 1, zlib.crc32(written)) + name.encode()


# The last has the byte of a backslash in it.
@pytest.mark.parametrize(("name", "encoding"), [("狗", "gbk"), ("кот", "cp866"), ("Möwe", "cp850"), ("表", "cp932")])
def test_a_code_page_must_be_named(tmp_path, cli, name, encoding):
    archive, path = zipped(tmp_path / "pets.zip", name.encode(encoding)), tmp_path / "pets.h5"
    result = cli("convert", archive, path)
    assert result.status and "--encoding" in result.err and encoding in result.err
    assert cli("convert", archive, path, "--encoding", encoding).status == 0
    assert set(chunkstore.open(path).fields["label"].classes) == {"cat", name}


@pytest.mark.parametrize(
    ("folder", "extra", "name"),
    [
        ("狗".encode(), b"", "狗"),
        (b"\xb9\xb7", b"UT\1\0\0" + unicode_path("狗/0.png", b"\xb9\xb7/0.png"), "狗"),
        (b"dog", unicode_path("狗/0.png", b"before it was renamed"), "dog"),
    ],
)
def test_unicode_names_need_no_option(tmp_path, cli, folder, extra, name):
    assert cli("convert", zipped(tmp_path / "pets.zip", folder, extra), tmp_path / "pets.h5").status == 0
    assert chunkstore.open(tmp_path / "pets.h5").fields["label"].classes == ("cat", name)


def test_a_named_encoding_holds_for_a_name_that_happens_to_be_valid_utf8(tmp_path, cli):
    archive, path = zipped(tmp_path / "pets.zip", "猫".encode("gbk")), tmp_path / "pets.h5"
    assert "猫".encode("gbk").decode() == "è"
    assert cli("convert", archive, path, "--encoding", "gbk").status == 0
    assert chunkstore.open(path).fields["label"].classes == ("cat", "猫")
