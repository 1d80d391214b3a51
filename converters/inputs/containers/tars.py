"""Tar files. A compressed one can only be read from its start, so it is decompressed once, into the scratch file."""

import bz2
import gzip
import lzma
import posixpath
import tarfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

from chunkstore.core import DataError, byte_size
from converters.inputs.containers.packed import Member, bad_member, link_to, plain_name
from converters.inputs.containers.spans import EXPANDED_BYTES, PIECE_BYTES, Scratch, Span, check_expansion
from converters.report import Report

_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
MAX_HEADER_BYTES = 1024 * 1024  # A long name, or extended attributes.


def is_tar(start: bytes) -> bool:
    return start[257:262] == b"ustar"


def tar_members(archive: Span, stamp: int, shown: object, scratch: Scratch) -> list[tuple[str, Member | None]]:
    start = archive.start(tarfile.BLOCKSIZE)
    opener = next((each for magic, each in _COMPRESSIONS.items() if start.startswith(magic)), None)
    try:
        if opener and not is_tar(start):
            archive = scratch.add(_decompress(archive, opener, shown, scratch.report))
        return list(_list_members(archive, stamp))
    except DataError:
        raise
    except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        found = getattr(error, "strerror", None) or error
    except (ValueError, OverflowError, IndexError, RecursionError):
        found = "a header makes no sense"
    raise DataError(f"{shown} is cut short, damaged or not a tar file ({found}); fetch it again")


def _decompress(archive: Span, opener: Callable[[IO[bytes]], Any], shown: object, report: Report) -> Iterator[bytes]:
    report.stage(f"Unpacking {shown} (MiB)", archive.size >> 20)
    done = 0
    with archive.open() as raw, opener(raw) as file:
        size = start = 0  # Each stretch is judged alone, so that ordinary files cannot hide a bomb.
        while piece := file.read(PIECE_BYTES):
            if (size := size + len(piece)) >= EXPANDED_BYTES:
                check_expansion(f"a part of {shown}", size, raw.tell() - start)
                size, start = 0, raw.tell()
            report.advance((raw.tell() >> 20) - done)
            done = raw.tell() >> 20
            yield piece


class _Headers:
    """A file wrapper that limits reads, since tarfile would allocate whatever size a header declares."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_HEADER_BYTES:
            raise tarfile.ReadError(f"a header is over the limit of {byte_size(MAX_HEADER_BYTES)}")
        return self._file.read(size)


def _list_members(archive: Span, stamp: int) -> Iterator[tuple[str, Member | None]]:
    with archive.open() as file:
        headers: Any = _Headers(file)
        tar: Any = tarfile.TarFile(fileobj=headers, encoding="utf-8")
        while info := tar.next():
            tar.members.clear()
            if info.size < 0 or tar.offset <= info.offset:
                raise tarfile.ReadError("a size is negative")
            if info.isdir():
                yield info.name, None
            elif not (info.islnk() and info.linkname == info.name):  # As tar records a file that it is given twice.
                yield info.name, _member(archive, info, stamp)
        # tarfile stops without a word at a header that is missing or damaged.
        file.seek(tar.offset)
        if archive.size - tar.offset < tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it has no end mark")
        if any(piece.strip(b"\0") for piece in iter(partial(file.read, PIECE_BYTES), b"")):
            raise tarfile.ReadError(f"there is no header at byte {tar.offset:,}, though more follows")


def _member(archive: Span, info: tarfile.TarInfo, stamp: int) -> Member:
    if info.islnk():
        return link_to(plain_name(info.linkname))
    if info.issym():
        return link_to(posixpath.join(posixpath.dirname(plain_name(info.name)), info.linkname))
    if info.issparse() or not info.isreg():
        return bad_member("it is a sparse file or a device, so the archive must be unpacked first")
    return Member(archive.part(info.offset_data, info.size).open, info.size, stamp)
