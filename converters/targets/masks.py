"""--rle: the field `mask` or `masks`, drawn from run lengths as its rows are written."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from chunkstore.core import Array, DataError, Field, UsageError, with_metadata
from converters.images import ArrayRow, BadFileError, ImageField, ImageScanner, ParallelMap
from converters.labels import Naming
from converters.layouts import Runs, Samples
from converters.report import count_text


class RunMasks:
    """Draws `mask`, whose pixels hold the number (from 1) of the table row that covers them, or else 0.

    If any image has rows that overlap, the field is `masks` instead, with a plane for each row.
    """

    def __init__(self, samples: Samples, naming: Naming, stored: Mapping[str, Field]) -> None:
        self._samples = samples
        if bare := next((file for file in samples.files if str(file) not in samples.targets.runs), None):
            raise UsageError(f"--rle needs a table or a list of records, and none names {bare}; see --labels")
        self._runs = [samples.targets.runs[str(file)] for file in samples.files]
        overlapping = next((file for file, rows in zip(samples.files, self._runs, strict=True) if _overlap(rows)), None)
        stored_planes = stored.get(samples.options.rename.get("masks", "masks"))
        self._has_planes = stored_planes is not None if stored else overlapping is not None
        if overlapping and not self._has_planes:
            raise DataError(
                f"two rows of {overlapping} overlap, and the store has one mask for each image; "
                "convert all the sources together, which gives 'masks' a plane for each row"
            )
        key = "masks" if self._has_planes else "mask"
        if (name := naming.claim_final(key)) is None:
            raise UsageError(f"--drop {key} would leave out the masks of --rle")
        most = 1 if self._has_planes else max(map(len, self._runs))
        dtype = naming.dtype(name, key) or (stored[name].dtype if name in stored else np.min_scalar_type(most))
        if isinstance(dtype, str) or np.array(most).astype(dtype) != most:
            raise DataError(f"an image has {count_text(most, 'row')}, whose numbers {name!r} cannot hold as {dtype}")
        self.name, self._dtype = name, dtype

    def plan(self, image: ImageField, scanner: ImageScanner, run_jobs: ParallelMap) -> ImageField:
        """Plan masks at the size of `image`, which are then converted like any other masks."""
        sizes, field = image.sizes().tolist(), Field(self._dtype, (1, 1), "mask", "YX")
        if self._has_planes:
            field = with_metadata(Field(self._dtype, (None, 1, 1), "mask", "NYX"), per_object=True)
        for row, (header, (height, width), rows) in enumerate(zip(image.headers, sizes, self._runs, strict=True)):
            if header and (past := next((each for each in rows if each.bounds.max(initial=0) > height * width), None)):
                reason = f"{past.where}, has a run to pixel {past.bounds.max():,}, and it has {height * width:,}"
                scanner.fault(row, BadFileError(self._samples.files[row], reason))

        def files(row: int) -> list[ArrayRow]:
            runs, size = self._runs[row], sizes[row]
            shape, draw = ((len(runs), *size), _draw_planes) if self._has_planes else (tuple(size), _draw)
            return [ArrayRow(str(self._samples.files[row]), field, shape, partial(draw, runs, size, self._dtype))]

        return scanner.scan_drawn(self.name, field, files, run_jobs)


def _overlap(rows: list[Runs]) -> bool:
    bounds = np.concatenate([each.bounds for each in rows])
    return len(rows) > 1 and bool((np.diff(bounds[np.argsort(bounds[:, 0])].ravel()) < 0).any())


def _draw_planes(rows: list[Runs], size: list[int], dtype: np.dtype[np.generic]) -> Array:
    return np.stack([_draw([runs], size, dtype) for runs in rows])


def _draw(rows: list[Runs], size: list[int], dtype: np.dtype[np.generic]) -> Array:
    height, width = size
    flat = np.zeros(height * width, dtype)
    for number, runs in enumerate(rows, start=1):
        if len(edges := runs.bounds.ravel()):
            lengths = np.diff(edges)  # A run, the gap to the next, and so on.
            flat[edges[0] : edges[-1]][np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)] = number
    return np.ascontiguousarray(flat.reshape(width, height).T)
