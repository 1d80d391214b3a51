"""Zip files, whose members are opened one by one, by any thread or worker."""

import bz2
import contextlib
import io
import lzma
import posixpath
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO, NamedTuple

from chunkstore.core import DataError
from converters.inputs.containers.packed import Member, bad_member, link_to
from converters.inputs.containers.spans import Span, Window, check_crc, check_expansion, unreadable

_ENCRYPTED, _UTF8 = 0x1, 0x800
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_DEFLATE64 = 9  # Windows uses it for large archives.
_UNICODE_PATH = 0x7075  # The extra field in which Info-ZIP, WinZip and 7-Zip repeat a name in UTF-8.
_EMPTY_ZIP = bytes(20) + b"PK\5\6" + bytes(18)  # The zeros in front are where zipfile looks for a ZIP64 record.
LZMA_MEMORY = 256 * 1024**2  # Four times what its strongest preset needs.
MAX_LINK_BYTES = 4096


class _Unlisted(NamedTuple):
    """An archive, and then an empty one. zipfile lists only the last, yet opens any member that it is given.

    So no worker reads the whole list of members, and no thread waits for the lock of a shared `ZipFile`.
    """

    archive: Span

    def read(self, offset: int, size: int) -> bytes:
        left = self.archive.size - offset
        data = self.archive.part(offset, min(size, left)).read() if left > 0 else b""
        return data + _EMPTY_ZIP[max(0, -left) :][: size - len(data)]


class _Inflated(NamedTuple):
    """A deflated member. Read as a `Span`, it stops at its declared size, and a seek alone inflates nothing."""

    file: IO[bytes]

    def read(self, offset: int, size: int) -> bytes:
        with _unpacking():
            self.file.seek(offset)
            return self.file.read(size)


@contextlib.contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError) as error:
        raise unreadable(getattr(error, "strerror", None) or "it is damaged, and cannot be unpacked") from None


def _open(archive: Span, info: zipfile.ZipInfo) -> IO[bytes]:
    file = io.BufferedReader(Window(Span(_Unlisted(archive), 0, archive.size + len(_EMPTY_ZIP))))
    with _unpacking(), zipfile.ZipFile(file) as opened:
        member = opened.open(info)  # It checks the header, and leaves `file` at the data.
        if info.compress_type == zipfile.ZIP_DEFLATED:
            return Span(_Inflated(member), 0, info.file_size).open()
        packed = archive.part(file.tell(), info.compress_size)
        if info.compress_type == zipfile.ZIP_STORED:  # Before Python 3.12, zipfile seeks by reading from the start.
            return packed.open(info.CRC)
        # zipfile would unpack all that there is, and only then cut it to the declared size.
        if info.compress_type == zipfile.ZIP_BZIP2:
            data = bz2.BZ2Decompressor().decompress(packed.read(), info.file_size)
        else:
            data = packed.read()
            alone = data[4:9] + b"\xff" * 8 + data[9:]  # Its properties, an unknown size, and the stream.
            data = lzma.LZMADecompressor(lzma.FORMAT_ALONE, LZMA_MEMORY).decompress(alone, info.file_size)
    return io.BytesIO(check_crc(data, info.CRC))


def zip_members(archive: Span, shown: object, encoding: str | None) -> Iterator[tuple[str, Member | None]]:
    try:
        with archive.open() as file, zipfile.ZipFile(file) as opened:
            infos = opened.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error) as error:
        raise DataError(f"{shown} is cut short, damaged or not a zip file ({error}); fetch it again") from None
    if sum(info.compress_size for info in infos) > archive.size:
        raise DataError(f"{shown} is damaged, or one part of several: its files are larger than itself")
    for info in infos:
        name = _name(info, shown, encoding).replace("\\", "/")  # PowerShell writes backslashes.
        check_expansion(f"{shown}/{name}", info.file_size, info.compress_size)
        yield name, None if name.endswith("/") else _member(archive, name, info)


def _name(info: zipfile.ZipInfo, shown: object, encoding: str | None) -> str:
    """Decode a member's name. macOS and Info-ZIP write unmarked UTF-8, and Windows writes an unnamed code page."""
    if info.flag_bits & _UTF8:
        return info.orig_filename
    written = info.orig_filename.encode("cp437")  # zipfile reads an unmarked name so, which keeps every byte.
    if (stated := _unicode_path(info.extra, written)) or written.isascii():
        written, encoding = stated or written, "utf-8"
    try:
        return written.decode(encoding or "utf-8")
    except UnicodeError:
        raise DataError(
            f"{shown} has a name that is not {encoding or 'UTF-8'}, {written!r:.100}; name the encoding, as in "
            "--encoding cp850 for Western European languages, cp866 for Russian, gbk for Chinese or cp932 for Japanese"
        ) from None


def _unicode_path(extra: bytes, written: bytes) -> bytes | None:
    """The UTF-8 name in the extra field. Its checksum must match, since a rename may leave a stale one behind."""
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH and field[:5] == struct.pack("<BI", 1, zlib.crc32(written)):
            return field[5:]
    return None


def _member(archive: Span, name: str, info: zipfile.ZipInfo) -> Member:
    if info.flag_bits & _ENCRYPTED:
        return bad_member("it needs a password, so the archive must be unpacked first")
    if info.compress_type not in _METHODS:
        method = "deflate64" if info.compress_type == _DEFLATE64 else f"method {info.compress_type}"
        return bad_member(f"it is packed with {method}, so the archive must be unpacked first")
    member = Member(partial(_open, archive, info), info.file_size, info.CRC)
    if not stat.S_ISLNK(info.external_attr >> 16):
        return member
    with member.open() as file:
        return link_to(posixpath.join(posixpath.dirname(name), file.read(MAX_LINK_BYTES).decode(errors="replace")))
