"""Converting a folder written by `chunkstore export`, whose description file lists the options to use."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from chunkstore.core import DataError, UsageError
from chunkstore.exporting import DESCRIPTION
from chunkstore.io import PathLike
from converters.options import Options
from converters.report import Report

# Only options for reading and storing are taken. A file in SOURCE must not choose where a conversion runs.
_RESTORED = (
    *("labels", "path_key", "classes", "categorical", "drop", "rename", "dtype", "image", "mask", "axes", "mode"),
    *("keep_encoded", "no_exif", "stored_values", "compression"),
)


def add_export_options(sources: Sequence[PathLike], options: Options, report: Report) -> Options:
    """Merge in an export's saved options, unless --labels, --format or --image is given. The user's options win."""
    file = Path(sources[0] if sources else "", DESCRIPTION).expanduser()
    if len(sources) != 1 or options.labels or options.format or options.image or not os.path.isfile(file):
        return options
    try:
        saved = Options(**{key: value for key, value in json.loads(file.read_bytes()).items() if key in _RESTORED})
    except (ValueError, TypeError, AttributeError, RecursionError, UsageError) as error:
        raise DataError(f"{file} is damaged ({error}); remove it, and name the label file with --labels") from None
    categorical = [name for name in saved.categorical if name not in options.drop]
    changes_pixels = options.resize or options.orient or options.spacing or options.tile
    report.read_as(f"Took the options that restore an exported store from {file}")
    return replace(
        options,
        labels=saved.labels,
        path_key=saved.path_key,
        classes=options.classes or (file.parent / str(saved.classes) if categorical else None),
        categorical=(*categorical, *options.categorical),
        drop=(*saved.drop, *options.drop),
        rename=saved.rename | options.rename,
        dtype={name: each for name, each in saved.dtype.items() if name not in options.drop} | options.dtype,
        image=saved.image,
        mask=saved.mask | options.mask,
        axes=saved.axes | options.axes,
        mode=options.mode or saved.mode,
        keep_encoded=options.keep_encoded or (saved.keep_encoded and not changes_pixels),
        no_exif=options.no_exif or saved.no_exif,
        stored_values=options.stored_values or saved.stored_values,
        compression=options.compression or (None if options.append else saved.compression),
    )
