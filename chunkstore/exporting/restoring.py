"""The options with which a conversion turns exported files into the fields that they came from."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from chunkstore.core import Decoding, Field, attributes_of, default_role, metadata_of, packing_text
from chunkstore.exporting.images import named_axes
from chunkstore.exporting.labels import CLASSES, FILE_KEY, LABELS, Labels

Options = dict[str, Any]  # The keywords of `converters.convert`.

DESCRIPTION = "chunkstore-export.json"
USUAL_DTYPES = ("bool", "int64", "float64")  # The dtypes that JSON values get by default.


def add_image_options(
    images: Mapping[str, Field], patterns: Mapping[str, str], files: Mapping[str, Decoding], options: Options
) -> None:
    """Add the image options to `options`. `files` has the fields that were exported as their original files."""
    if patterns:
        has_image = any(field.role != "mask" for field in images.values())
        for name, field in images.items():
            options["mask" if field.role == "mask" and has_image else "image"][name] = patterns[name]
    elif "image" not in images:
        options["rename"]["image"] = next(iter(images))
    options["axes"] = {name: axes for name, field in images.items() if (axes := named_axes(field))}
    options["dtype"] |= {name: str(images[name].dtype) for name in files if images[name].dtype != np.uint8}
    options["keep_encoded"] = len(files) == len(images)
    options["no_exif"] = any(not decoding.upright for decoding in files.values())
    options["stored_values"] = any(not (decoding.as_displayed or decoding.indices) for decoding in files.values())
    modes = {files[name].mode if name in files else None for name, field in images.items() if field.role != "mask"}
    options["mode"] = modes.pop() if len(modes) == 1 else None


def label_options(labels: Labels, has_paths: bool) -> Options:
    kept = {name: field for name, field in labels.fields.items() if name not in labels.never_filled}
    # A number with nodata is written as NaN, which needs a float.
    dtypes = {name: str(field.dtype) for name, field in kept.items() if name in labels.classes or field.nodata is None}
    return {
        "labels": LABELS,
        "path_key": FILE_KEY,
        "classes": CLASSES if labels.classes else None,
        "categorical": [name for name in kept if name in labels.classes],
        "rename": {labels.path_key: "path"} if labels.has_other_paths else {},
        "drop": ["path"] if labels.has_other_paths or not has_paths else [],
        "dtype": {name: dtype for name, dtype in dtypes.items() if not dtype.startswith((*USUAL_DTYPES, "complex"))},
        "image": {},
        "mask": {},
    }


def describe_losses(images: Mapping[str, Field], formats: Mapping[str, str], labels: Labels) -> Iterator[str]:
    """Describe what converting the exported files cannot restore, whatever the options."""
    for name, field in (dict(images) | labels.fields).items():
        metadata, is_label = metadata_of(field), name in labels.fields
        lost = {
            "the names of its classes": field.classes and name not in labels.classes,
            f"its role, {field.role}": is_label and field.role not in (None, "other", default_role(name)),
            "its type": is_label and (name in labels.never_filled or str(field.dtype).startswith("complex")),
            "its tie to the geometry": is_label and metadata.geometry in ("affine", "spacing"),
            "that it is not in the stored image's pixels": metadata.frame not in (None, "stored"),
            "its packing": packing_text(field),
            "its units": "units" in attributes_of(field),
            "its nodata": field.nodata is not None and formats.get(name, "tiff") != "tiff",
            "its type, since its nodata is now NaN": is_label and field.nodata is not None,
        }
        if parts := [what for what, applies in lost.items() if applies]:
            yield f"{' and '.join(parts)} ({name!r})"
    if any(metadata_of(field).per_object for field in labels.fields.values()):
        yield "which fields have an entry for each object (name them to DropBoxes)"
