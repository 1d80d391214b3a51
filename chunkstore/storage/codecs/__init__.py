"""Compressing and decompressing one chunk.

imagecodecs is imported on first use, so that describing a store does not pay for it.
"""

import functools
import gzip
import io
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.core import Array, DamageError, crc32c
from chunkstore.storage.codecs import planes

COMPRESSIONS = ("none", "gzip", "zstd", "lz4")
# On 12-bit camera frames, higher levels gain a tenth at most, in size or in speed of decoding.
LEVELS = {"gzip": 6, "zstd": 1, "lz4": 3}
BLOSC_COMPRESSORS = ("blosclz", "lz4", "lz4hc", "zlib", "zstd")  # Those that every build of imagecodecs has.


@functools.cache
def _library() -> Any:
    import imagecodecs

    return imagecodecs


@functools.cache
def hdf5_plugins() -> Any:
    """Import hdf5plugin and force its filters, since netCDF4 registers others built for another copy of HDF5."""
    import hdf5plugin

    hdf5plugin.register(force=True)
    return hdf5plugin


def encode(chunk: Array, itemsize: int, compression: str, *, hdf5: bool) -> Any:
    """The stored form of a chunk's bytes."""
    if compression == "none":
        return chunk
    if compression == "zstd" and (frame := planes.frame(chunk, itemsize)) is not None:
        return frame
    level = LEVELS[compression]
    if compression != "gzip":
        # One block for the whole chunk decodes a quarter faster than Blosc's own choice, and is no larger.
        options = {"compressor": compression, "shuffle": 1, "blocksize": len(chunk)}
        # imagecodecs shuffles by the size of the array's items, whatever its `typesize` argument says.
        return _library().blosc_encode(chunk.view(f"V{itemsize}"), level, numthreads=1, **options)
    if hdf5:
        return _library().deflate_encode(chunk.reshape(-1, itemsize).T.ravel(), level)
    return _library().gzip_encode(chunk, level)  # Zarr 3 has no standard shuffle codec.


def _blosc(data: Any, out: Array) -> Any:
    # Blosc trusts its header, and would read past a buffer that is shorter than the header says.
    decoded, stored = struct.unpack_from("<I4xI", data, 4) if len(data) >= 16 else (None, 0)
    if decoded != len(out) or not 16 <= stored <= len(data):
        raise ValueError("its Blosc header does not match its size")
    return _library().blosc_decode(data[:stored], numthreads=1, out=out)


def _gzip(data: Any, out: Array) -> Any:
    if len(decoded := _library().gzip_decode(data, out=out)) == len(out):
        return decoded
    # libdeflate stops after the first member, and a stream may have several.
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as members:
        decoded = members.read(len(out) + 1)  # Reading past the end checks the last member's CRC.
    out[: len(decoded)] = np.frombuffer(decoded, np.uint8)[: len(out)]
    return decoded


_DECOMPRESSORS: dict[str, Callable[[Any, Array], Any]] = {
    "deflate": lambda data, out: _library().deflate_decode(data, out=out),
    "gzip": _gzip,
    "zstd": lambda data, out: _library().zstd_decode(data, out=out),
    "blosc": _blosc,
}
_CHECKSUMS: dict[str, Callable[[Any], int]] = {
    "fletcher32": lambda data: int(_library().h5checksum_fletcher32(data)),
    "crc32c": crc32c,
}


def _unshuffle(shuffled: Array, out: Array) -> None:
    if len(shuffled) == 2:  # Two vectorised passes beat a strided copy.
        words = out.view("<u2")
        np.left_shift(shuffled[1], 8, out=words, dtype=np.uint16)
        words |= shuffled[0]
        return
    for position, plane in enumerate(shuffled):
        out[position :: len(shuffled)] = plane


@dataclass(frozen=True)
class Codec:
    """The steps that made a chunk's stored bytes, in the order in which they were applied."""

    steps: tuple[str, ...]
    stored_dtype: np.dtype[Any]

    @property
    def is_supported(self) -> bool:
        """Whether the steps are a shuffle, a compressor and a checksum, each optional, in that order."""
        steps = list(self.steps)
        for kind in (("shuffle",), _DECOMPRESSORS, _CHECKSUMS):
            if steps and steps[0] in kind:
                del steps[0]
        return not steps

    def decode(self, data: Any, out: Array, skipped: int = 0) -> None:
        """Fill the bytes `out` with native-endian values. Bit i of `skipped` says that step i was left out."""
        steps = [step for bit, step in enumerate(self.steps) if not skipped >> bit & 1] if skipped else self.steps
        if steps and steps[-1] in _CHECKSUMS:
            data, stored = data[:-4], data[-4:]
            if _CHECKSUMS[steps[-1]](data) != int.from_bytes(stored, "little"):
                raise DamageError(f"a chunk fails its {steps[-1]} checksum")
            steps = steps[:-1]
        shuffled = "shuffle" in steps and self.stored_dtype.itemsize > 1
        target = np.empty_like(out) if shuffled else out
        if steps and steps[-1] in _DECOMPRESSORS:
            try:
                size = len(_DECOMPRESSORS[steps[-1]](data, target))
            except (RuntimeError, ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise DamageError(f"a chunk does not decompress ({error})") from None
        elif (size := len(data)) == len(out):
            target[:] = np.frombuffer(data, np.uint8)
        if size != len(out):
            raise DamageError(f"a chunk holds {size} bytes instead of {len(out)}")
        if shuffled:
            _unshuffle(target.reshape(self.stored_dtype.itemsize, -1), out)
        if not self.stored_dtype.isnative:
            out.view(self.stored_dtype).byteswap(inplace=True)
