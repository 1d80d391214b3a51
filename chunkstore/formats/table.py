"""The readable file formats, and choosing a decoder by a file's first bytes."""

import functools
import pkgutil
import re
from typing import IO, NamedTuple

from chunkstore.core import DataError
from chunkstore.formats.decoder import Decoder

SIGNATURE_BYTES = 64


class Format(NamedTuple):
    name: str
    signature: bytes  # A regular expression for the start of a file.
    decoder: str  # "module:name" within this package, so that its libraries are imported only when needed.
    suffixes: str
    is_read: bool = True  # If false, the decoder only raises an error with advice.
    is_lossy: bool = False


FORMATS = (
    Format("PNG", rb"\x89PNG", "png:PngDecoder", ".png .apng"),
    Format("TIFF", rb"II[*+]\0|MM\0[*+]", "tiff:TiffDecoder", ".tif .tiff .btf .tf2 .tf8 .svs"),
    Format("JPEG", rb"\xff\xd8", "jpeg.decoder:JpegDecoder", ".jpg .jpeg .jpe .jfif", is_lossy=True),
    Format("BMP", rb"BM", "pillow:BmpDecoder", ".bmp"),
    Format("WebP", rb"RIFF....WEBP", "pillow:WebpDecoder", ".webp"),
    Format("GIF", rb"GIF8", "pillow:GifDecoder", ".gif"),
    Format(".npy", rb"\x93NUMPY", "npy:NpyDecoder", ".npy"),
    Format("PGM/PPM", rb"P[2356][\s#]", "netpbm:NetpbmDecoder", ".pgm .ppm .pnm"),
    Format("AVIF", rb"....ftyp(?:....)*?avi[fs]", "heif:AvifDecoder", ".avif", is_lossy=True),
    Format("HEIC", rb"....ftyp(?:....)*?he[iv][cxms]", "heif:refuse_heic", ".heic .heif .hif", is_read=False),
)

SUFFIXES = frozenset(suffix for each in FORMATS for suffix in each.suffixes.split())
FORMAT_NAMES = " or ".join(", ".join(each.name for each in FORMATS if each.is_read).rsplit(", ", 1))

_SIGNATURES = re.compile(b"|".join(b"(%b)" % each.signature for each in FORMATS), re.DOTALL)
_import_decoder = functools.cache(pkgutil.resolve_name)


def _find_format(data: bytes) -> Format | None:
    match = _SIGNATURES.match(data[:SIGNATURE_BYTES])
    return FORMATS[match.lastindex - 1] if match and match.lastindex else None


def suffixes_of(data: bytes) -> list[str]:
    """The suffixes of a file's format, the usual one first. Empty if the format is not known."""
    return found.suffixes.split() if (found := _find_format(data)) else []


def decoder_for(file: IO[bytes], indices: bool) -> Decoder:
    """Open a file with the decoder that its content calls for, since many a .jpg is a PNG."""
    start = file.read(SIGNATURE_BYTES)
    file.seek(0)
    if found := _find_format(start):
        decoder: Decoder = _import_decoder(f"{__package__}.{found.decoder}")(file, indices)
        decoder.is_lossy |= found.is_lossy
        return decoder
    raise DataError(f"it is not a {FORMAT_NAMES} file" if start else "it is empty")
