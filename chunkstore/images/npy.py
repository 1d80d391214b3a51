"""numpy's own format."""

from typing import IO

import numpy as np

from chunkstore.images.decoder import Decoder
from chunkstore.schema import Array, default_axes, is_numeric


class NpyDecoder(Decoder):
    def __init__(self, file: IO[bytes], indices: bool) -> None:
        super().__init__(file, indices)
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        self.shape, _, dtype = read_header(file)
        if not is_numeric(dtype):
            raise ValueError(
                f"it holds {'pickled objects, which are never loaded' if dtype.hasobject else dtype}, not numbers"
            )
        self.dtype, self.axes = np.dtype(dtype.name), default_axes(self.shape)

    def pixels(self) -> Array:
        self.file.seek(0)
        return np.lib.format.read_array(self.file, allow_pickle=False)
