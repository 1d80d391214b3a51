"""PGM and PPM, with their stored values. Pillow would stretch them to full scale, and cut 16-bit colour to 8 bits."""

import re
from typing import IO

import numpy as np

from chunkstore.core import Array
from chunkstore.formats.decoder import Decoder

MAX_HEADER_BYTES = 65_536

_COMMENT = rb"#[^\r\n]*+"
_HEADER = re.compile(rb"P(.)" + rb"(?:\s|%b)++(\d++)" % _COMMENT * 3 + rb"(?:%b)?\s" % _COMMENT)


class NetpbmDecoder(Decoder):
    def __init__(self, file: IO[bytes], indices: bool) -> None:
        super().__init__(file, indices)
        if not (header := _HEADER.match(file.read(MAX_HEADER_BYTES))) or not 0 < int(header[4]) < 2**16:
            raise ValueError("its header is damaged")
        self._kind, width, height, self._top = map(int, header.groups())
        self._start = header.end()
        self.set_shape(height, width, 3 if self._kind in (3, 6) else 1)
        self.dtype = np.dtype(np.uint8 if self._top < 256 else np.uint16)

    def pixels(self) -> Array:
        data, start, count = self.data(), self._start, int(np.prod(self.shape))
        if self._kind in (2, 3):
            values: Array = np.array(re.sub(_COMMENT, b"", data[start:]).split(), self.dtype)
            rest = values[count:].tobytes()
        else:
            size = count * self.dtype.itemsize
            if data[start - 1 : start + 1] == b"\r\n" and len(data) == start + size + 1:
                start += 1  # A header with Windows' line ends, as the length shows.
            values = np.frombuffer(data[start : start + size], self.dtype.newbyteorder(">"))
            rest = data[start + size :].strip(b"\0 \t\r\n")
        if len(values) < count:
            raise ValueError("it is cut short")
        if rest:
            raise ValueError("it holds more than the one image that its header describes")
        return values.astype(self.dtype).reshape(self.shape)
