"""A plug-in through which pydicom decodes the JPEG family with imagecodecs, which needs no further package."""

import functools
from collections.abc import Callable
from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import Decoder, get_decoder


def _jpeg(data: bytes, runner: Any) -> Any:
    # Keep the stored colour space, since pydicom converts colours by what the DICOM header says.
    space = "YCbCr" if runner.samples_per_pixel == 3 else None
    return imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space)


def _jpeg_2000(data: bytes, runner: Any) -> Any:
    if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # The codec undoes these itself.
        runner.set_option("photometric_interpretation", "RGB")
    return imagecodecs.jpeg2k_decode(data, numthreads=1)


_CODECS: dict[str, Callable[[bytes, Any], Any]] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, _jpeg),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, lambda data, runner: imagecodecs.jpegls_decode(data)),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, _jpeg_2000),
}


def is_available(syntax: str) -> bool:
    return syntax in _CODECS


def decode_frame(data: bytes, runner: Any) -> bytearray:
    pixels = _CODECS[runner.transfer_syntax](data, runner)
    if pixels.shape[:2] != (runner.rows, runner.columns):
        raise ValueError(f"its header says {runner.rows}×{runner.columns} pixels, but it holds {pixels.shape}")
    runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return bytearray(pixels.tobytes())


@functools.cache
def decoder_of(syntax: uid.UID) -> Any:
    """A pydicom decoder for this syntax. The plug-in gets a new one, so that pydicom's shared ones are unchanged."""
    if not is_available(syntax):
        return get_decoder(syntax)
    decoder = Decoder(syntax)
    decoder.add_plugin("imagecodecs", (__name__, decode_frame.__name__))
    return decoder
