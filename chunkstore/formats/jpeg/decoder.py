"""JPEG, checked by simplejpeg, which unlike the other decoders refuses damaged files."""

import io
import struct
from typing import IO

import imagecodecs
import numpy as np
import simplejpeg

from chunkstore.core import Array
from chunkstore.formats.colour import cmyk_to_rgb
from chunkstore.formats.decoder import FURTHER_IMAGES, Decoder, orientation_in
from chunkstore.formats.jpeg.segments import (
    ADOBE,
    END_OF_SCAN,
    EXIF,
    FRAMES,
    HUFFMAN_TABLES,
    JFIF,
    LOSSLESS_FRAME,
    MULTI_PICTURE,
    PROGRESSIVE_FRAME,
    SEQUENTIAL_FRAMES,
    START_OF_SCAN,
    WHOLE_SPECTRUM,
    Segment,
    read_segments,
)
from chunkstore.formats.jpeg.walk import ends_whole

STRAY_BYTES = "extraneous bytes before marker 0xd9"  # In libjpeg's message.


class JpegDecoder(Decoder):
    def __init__(self, file: IO[bytes], indices: bool) -> None:
        super().__init__(file, indices)
        self._frame = 0
        metadata: dict[str, bytes] = {}
        for marker, content, _ in read_segments(file):
            if marker in FRAMES:
                self._frame = marker
                self._bits, height, width, self._components = struct.unpack_from(">BHHB", content)
            elif marker == EXIF and content.startswith(b"Exif\0\0"):  # A further segment continues the first.
                metadata["exif"] = metadata.get("exif", b"") + content[6:]
            elif marker == EXIF and content.startswith(b"http://ns.adobe.com/xap/1.0/\0"):
                metadata["xmp"] = content
            elif marker == MULTI_PICTURE and content.startswith(b"MPF\0"):
                self.notes += (FURTHER_IMAGES,)
            elif marker == START_OF_SCAN and self._frame:
                break
        else:
            raise ValueError("it ends before its pixels begin")
        if metadata:
            self.orientation = orientation_in(metadata)
        self.set_shape(height, width, 1 if self._components == 1 else 3)
        self.dtype = np.dtype(np.uint8 if self._bits <= 8 else np.uint16)
        if self._components == 4:
            self.notes += ("are CMYK, and became RGB",)

    def pixels(self) -> Array:
        data = self.data()
        try:
            return self._decode(data, strict=True)
        except ValueError as error:
            refusal = error
        # Harmless quirks are refused like damage, so try without them. A scan's own last bytes may be zeros too.
        parts, has_stray_bytes = self._parts(data), False
        for zeros_kept in (len(data), 0, 1, 2, 3):
            try:
                return self._decode(_join_segments(parts, zeros_kept), strict=True)
            except ValueError as error:
                has_stray_bytes |= STRAY_BYTES in str(error)  # Decoding stops at a fault, and this one comes last.
        if has_stray_bytes and self._last_scan_is_whole(parts):
            return self._decode(_join_segments(parts, len(data)), strict=False)
        raise refusal

    def _parts(self, data: bytes) -> list[Segment]:
        """The file's segments, with the values that libjpeg assumes in place of those that it warns of."""
        file, parts, missing = io.BytesIO(data), [], 64 * self._components
        for marker, content, _ in read_segments(file):
            scan = b""
            if marker == JFIF and content.startswith(b"JFIF\0"):
                content = content[:5] + b"\1" + content[6:]  # The major version.
            elif marker == ADOBE and content.startswith(b"Adobe") and any(content[11:12]):
                content = content[:11] + bytes([2 if self._components == 4 else 1])  # The colour transform.
            elif marker == START_OF_SCAN:
                if (end := END_OF_SCAN.search(data, file.tell())) is None:
                    break
                scan = file.read(end.start() - file.tell())
                content = content[:-3] + WHOLE_SPECTRUM if self._frame in SEQUENTIAL_FRAMES else content
            parts.append(Segment(marker, content, scan))
            if scan and content[-1] % 16 == 0:  # It holds the last bit of these coefficients.
                missing -= content[0] * (content[-2] - content[-3] + 1)
                if missing <= 0 and data.find(b"\xff\xd9", file.tell()) >= 0:
                    return parts  # Stray bytes after the last scan may look like further segments.
        if data[file.tell() - 2 : file.tell()] != b"\xff\xd9":
            raise ValueError("it is cut short")
        if self._frame == PROGRESSIVE_FRAME:  # What was skipped as padding was a scan that lost its marker.
            raise ValueError("one of its scans is missing")
        return parts

    def _last_scan_is_whole(self, parts: list[Segment]) -> bool:
        if self._frame not in (*SEQUENTIAL_FRAMES, PROGRESSIVE_FRAME):
            return False
        # Frames from a camera's video leave out the standard tables, which any encoder writes.
        plain = io.BytesIO(simplejpeg.encode_jpeg(np.zeros((1, 1, 3), np.uint8)))
        standard = [each for each in read_segments(plain) if each.marker == HUFFMAN_TABLES]
        return ends_whole([*standard, *parts], self._frame == PROGRESSIVE_FRAME)

    def known_pixels(self) -> Array:
        if self._bits != 8 or self._frame not in (*SEQUENTIAL_FRAMES, PROGRESSIVE_FRAME) or self._components == 4:
            return self.pixels()
        # The same libjpeg-turbo as simplejpeg's, a little faster. It overlooks damage, but this file has none.
        try:
            return np.asarray(imagecodecs.jpeg8_decode(self.data()))
        except imagecodecs.Jpeg8Error:  # Stray bytes that look like a marker.
            return self.pixels()

    def _decode(self, data: bytes, strict: bool) -> Array:
        pixels: Array
        if self._bits != 8 or self._frame == LOSSLESS_FRAME:
            if not data.rstrip(b"\0").endswith(b"\xff\xd9"):  # imagecodecs would fill in what is missing.
                raise ValueError("it is cut short")
            pixels = imagecodecs.jpeg8_decode(data)
        else:
            colours = {1: "GRAY", 4: "CMYK"}.get(self._components, "RGB")
            pixels = simplejpeg.decode_jpeg(data, colours, strict=strict)
        if self._components == 4:
            return cmyk_to_rgb(pixels)  # JPEG stores inks inverted.
        return pixels.reshape(pixels.shape[:2]) if self._components == 1 else pixels


def _join_segments(parts: list[Segment], zeros_kept: int) -> bytes:
    """Rebuild the file without padding between segments, keeping up to `zeros_kept` zeros after each scan."""
    pieces = [b"\xff\xd8"]
    for part in parts:
        stripped = part.scan.rstrip(b"\0")
        scan = part.scan[: len(stripped) + stripped.endswith(b"\xff") + zeros_kept]
        pieces.append(part._replace(scan=scan).pack())
    return b"".join([*pieces, b"\xff\xd9"])
