"""Reading all of a view as it is stored, in bounded memory, and writing that to a new store."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from chunkstore.core import Decoding, Indices, StoreError, listing, varies
from chunkstore.datasets.splits import append_lengths
from chunkstore.datasets.view import View
from chunkstore.fields import stored_value, whole_or_piecewise
from chunkstore.formats import Picture
from chunkstore.io import PathLike
from chunkstore.pixels import LazyImages
from chunkstore.writing import Builder

RUN_BYTES = 8 * 1024 * 1024
RUN_SAMPLES = 4096  # Of tiny samples, whose Python objects outweigh their bytes.
ENCODED_GROWTH = 16  # About how much larger an image is once decoded.


def stored_runs(view: View, encoded: Mapping[str, Decoding]) -> Iterator[tuple[Indices, dict[str, Any]]]:
    """The samples in order, checked against their CRCs, with the fields in `encoded` as their files' bytes.

    A picture that is too large for one read comes as a `Piecewise`.
    """
    costs, others = view.costs, [name for name in view.fields if name not in encoded]
    decodes = costs.decodes and not (encoded and encoded.keys() == view.keeping.decodings.keys())
    step = max(1, min(RUN_SAMPLES, RUN_BYTES // (costs.sample_bytes * (ENCODED_GROWTH if decodes else 1))))
    rest = view.narrowed(others, preload=False) if others and encoded else view
    for start in range(0, view.length, step):
        indices = np.arange(start, min(start + step, view.length))
        read = rest.read(indices, check=True, lazy=True) if others else {}
        columns = {
            name: whole_or_piecewise(each) if isinstance(each, LazyImages) else each for name, each in read.items()
        }
        yield indices, columns | {name: view.files(name, indices) for name in encoded}


def save(view: View, path: PathLike, compression: str | None) -> None:
    keeping, fields = view.keeping, view.fields
    encoded = {name: decoding for name, decoding in keeping.decodings.items() if decoding}
    if mixed := [repr(name) for name in keeping.decodings if name not in encoded]:
        message = f"{listing(mixed)} will be saved decoded, since these stores do not hold it encoded alike"
        warnings.warn(message, stacklevel=3)
    builder = Builder(
        path, "x", keeping.compression if compression is None else compression, advice="choose another path"
    )
    with contextlib.closing(builder):
        if builder.interrupted():
            raise StoreError(f"a conversion to {builder.name} is unfinished; finish it, or choose another path")
        runs = stored_runs(view, encoded)
        first = list(itertools.islice(runs, 1))
        ragged = [name for name, field in fields.items() if varies(field) and name not in encoded]
        shapes = {name: [each.shape for _, columns in first for each in columns[name]] for name in ragged}
        builder.appended_at = append_lengths(view)
        builder.start(fields, encoded, shapes=shapes)
        for indices, columns in itertools.chain(first, runs):
            pictures = {
                name: [Picture.of_bytes(file, decoding, fields[name].dtype).shape for file in columns[name]]
                for name, decoding in encoded.items()
            }
            for name, field in fields.items():
                if name in encoded:
                    columns[name] = [np.frombuffer(file, np.uint8) for file in columns[name]]
                elif isinstance(field.dtype, str):
                    columns[name] = [stored_value(field, value) for value in columns[name]]
            builder.add(len(indices), columns, pictures)
            first.clear()
        builder.finish()
