"""Zip files. zipfile reads the list of members, which are then read by position.

`ZipFile.open` needs that whole list on every worker, cannot seek within a stored member before Python 3.12, and
unpacks bzip2 and LZMA past their declared sizes.
"""

import bz2
import io
import lzma
import posixpath
import stat
import struct
import zipfile
import zlib
from typing import IO, NamedTuple

from imagecodecs import deflate_decode

from chunkstore.core import DataError
from converters.inputs.containers.packed import Contents, Member, Unreadable, link_to, plain_name
from converters.inputs.containers.spans import WHOLE_BYTES, Span, check_crc, check_expansion, unreadable

_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and of the extra fields.
_ENCRYPTED, _UTF8 = 0x1, 0x800
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_DEFLATE64 = 9  # Windows uses it for large archives.
_UNICODE_PATH = 0x7075  # The extra field in which Info-ZIP, WinZip and 7-Zip repeat a name in UTF-8.
_DAMAGED = "it is damaged, and cannot be unpacked"
INFLATED_AT_ONCE = 512 * 1024  # libdeflate does this in about the time that zlib takes to reach a header.
LZMA_MEMORY = 256 * 1024**2  # Four times what its strongest preset needs.
MAX_LINK_BYTES = 4096
USUAL_NAME_BYTES = 512


class _ZipMember(NamedTuple):
    archive: Span
    offset: int
    method: int
    packed: int
    size: int
    stamp: int  # Its CRC.

    def open(self) -> IO[bytes]:
        # A small member comes with its header in one read, unless its name and extra fields are unusually long.
        is_small = self.packed <= WHOLE_BYTES
        rest = self.archive.part(self.offset, self.archive.size - self.offset)
        head = rest.start(_LOCAL_HEADER.size + (USUAL_NAME_BYTES + self.packed if is_small else 0))
        if len(head) < _LOCAL_HEADER.size or not head.startswith(b"PK\3\4"):
            raise unreadable(_DAMAGED)
        start = _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(head))
        span, is_stored = rest.part(start, self.packed), self.method == zipfile.ZIP_STORED
        if is_stored and not is_small:
            return span.open(self.stamp)
        if self.method == zipfile.ZIP_DEFLATED and self.size > INFLATED_AT_ONCE:
            return _InflatingFile(span, self)  # type: ignore[return-value]
        data = head[start : start + self.packed] if start + self.packed <= len(head) else span.read()
        return io.BytesIO(check_crc(data if is_stored else self._unpack(data), self.stamp))

    def _unpack(self, data: bytes) -> bytes:
        """Decompress at most the declared size. zipfile would decompress everything first, and then truncate it."""
        try:
            if self.method == zipfile.ZIP_DEFLATED:
                return bytes(deflate_decode(data, raw=True, out=self.size)) if self.size else b""
            if self.method == zipfile.ZIP_BZIP2:
                return bz2.BZ2Decompressor().decompress(data, self.size)
            alone = data[4:9] + b"\xff" * 8 + data[9:]  # Its properties, an unknown size, and the stream.
            return lzma.LZMADecompressor(lzma.FORMAT_ALONE, LZMA_MEMORY).decompress(alone, self.size)
        except (RuntimeError, ValueError, OSError, lzma.LZMAError):
            raise unreadable(_DAMAGED) from None


class _InflatingFile(zipfile.ZipExtFile):
    def __init__(self, span: Span, member: _ZipMember) -> None:
        info = zipfile.ZipInfo("")
        info.compress_type, info.compress_size, info.file_size, info.CRC = member[2:]
        super().__init__(span.open(), "r", info, None, True)
        self._size = member.size

    def read(self, n: int | None = -1) -> bytes:
        try:
            return super().read(self._size if n is None or n < 0 else min(n, self._size))
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise unreadable(_DAMAGED) from None


def zip_contents(archive: Span, shown: object, encoding: str | None) -> Contents:
    try:
        with archive.open() as file, zipfile.ZipFile(file) as opened:
            infos = opened.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, struct.error) as error:
        raise DataError(f"{shown} is cut short, damaged or not a zip file ({error}); fetch it again") from None
    if sum(info.compress_size for info in infos) > archive.size:
        raise DataError(f"{shown} is damaged, or one part of several: its files are larger than itself")
    contents = Contents()
    for info in infos:  # PowerShell writes backslashes.
        if (name := _name(info, shown, encoding).replace("\\", "/")).endswith("/"):
            contents.folders.add(plain_name(name))
        else:
            check_expansion(f"{shown}/{name}", info.file_size, info.compress_size)
            contents.add(name, _member(archive, name, info))
    return contents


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
        return Unreadable("it needs a password, so the archive must be unpacked first")
    if info.compress_type not in _METHODS:
        method = "deflate64" if info.compress_type == _DEFLATE64 else f"method {info.compress_type}"
        return Unreadable(f"it is packed with {method}, so the archive must be unpacked first")
    member = _ZipMember(archive, info.header_offset, info.compress_type, info.compress_size, info.file_size, info.CRC)
    if not stat.S_ISLNK(info.external_attr >> 16):
        return member
    with member.open() as file:
        return link_to(posixpath.join(posixpath.dirname(name), file.read(MAX_LINK_BYTES).decode(errors="replace")))
