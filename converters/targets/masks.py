"""--rle: the field `mask`, drawn from run lengths as its rows are written."""

from collections.abc import Callable, Mapping

import numpy as np

from chunkstore.core import Array, DataError, Field, Indices, UsageError, resized_size
from converters.inputs import ArrayInput
from converters.labels import Naming
from converters.layouts import Runs, Samples
from converters.pictures import BadFileError, PictureFiles, resized
from converters.report import counted


class RunMasks:
    """A pixel has the number of its image's row, from 1, and 0 where no run covers it."""

    def __init__(self, samples: Samples, naming: Naming, stored: Mapping[str, Field]) -> None:
        self._samples = samples
        if bare := next((file for file in samples.files if str(file) not in samples.targets.runs), None):
            raise UsageError(f"--rle needs a table or a list of records, and none names {bare}; see --labels")
        self._runs = [samples.targets.runs[str(file)] for file in samples.files]
        if (name := naming.added("mask")) is None:
            raise UsageError("--drop mask would leave out the masks of --rle")
        most = max(map(len, self._runs))
        dtype = naming.dtype(name, "mask") or (stored[name].dtype if name in stored else np.min_scalar_type(most))
        if isinstance(dtype, str) or np.array(most).astype(dtype) != most:
            raise DataError(f"an image has {counted(most, 'row')}, whose numbers {name!r} cannot hold as {dtype}")
        self.name, self._dtype = name, dtype

    def feed(self, image: PictureFiles, fault: Callable[[int, BadFileError], None]) -> tuple[ArrayInput, Indices]:
        """The masks, and the bytes of each. `fault` is told of runs that do not fit their image."""
        sizes, target, overlapping = image.sizes().tolist(), self._samples.options.resize, []
        sound = [row for row, header in enumerate(image.headers) if header]
        for row in sound:
            (height, width), rows = sizes[row], self._runs[row]
            if past := next((each for each in rows if each.bounds.max(initial=0) > height * width), None):
                reason = f"{past.where}, has a run to pixel {past.bounds.max():,}, and it has {height * width:,}"
                fault(row, BadFileError(self._samples.files[row], reason))
            elif len(rows) > 1 and _overlap(rows):
                overlapping.append(self._samples.files[row])
        if overlapping:
            self._samples.report.note(
                f"in {counted(len(overlapping), 'image')}, such as {overlapping[0]}, the runs of two rows overlap, "
                "and the later row has those pixels"
            )
        shapes = np.array([resized_size(size[0], size[1], target) if target else size for size in sizes])
        shape = [int(each[0]) if len(set(each)) == 1 else None for each in shapes[sound].T.tolist()]

        def take(rows: Indices) -> list[Array]:
            masks = (_drawn(self._runs[row], sizes[row], self._dtype) for row in rows.tolist())
            return [resized(mask, "YX", target, "nearest") for mask in masks]

        return ArrayInput(Field(self._dtype, shape, "mask", "YX"), take), shapes.prod(axis=1) * self._dtype.itemsize


def _overlap(rows: list[Runs]) -> bool:
    bounds = np.concatenate([each.bounds for each in rows])
    return bool((np.diff(bounds[np.argsort(bounds[:, 0])].ravel()) < 0).any())


def _drawn(rows: list[Runs], size: list[int], dtype: np.dtype[np.generic]) -> Array:
    height, width = size
    flat = np.zeros(height * width, dtype)
    for number, runs in enumerate(rows, start=1):
        if len(edges := runs.bounds.ravel()):
            lengths = np.diff(edges)  # A run, the gap to the next, and so on.
            flat[edges[0] : edges[-1]][np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)] = number
    return np.ascontiguousarray(flat.reshape(width, height).T)
