"""The options with which a conversion turns exported files into the fields that they came from."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from chunkstore.core import Decoding, Field, attributes_of, default_role, packing_text, traits_of
from chunkstore.exporting.labels import CLASSES, FILE_KEY, LABELS, Labels, unused
from chunkstore.exporting.pictures import named_axes

USUAL_DTYPES = ("bool", "int64", "float64")  # JSON's own.


def picture_options(
    pictures: Mapping[str, Field],
    folders: Mapping[str, str],
    files: Mapping[str, Decoding],
    fields: Mapping[str, Field],
) -> Iterator[str]:
    """`files` has the fields that were written as they were encoded."""
    if folders:
        capture, has_image = unused("name", fields), any(field.role != "mask" for field in pictures.values())
        for name, field in pictures.items():
            yield "--mask" if field.role == "mask" and has_image else "--image"
            yield f"{name}={folders[name]}/{{{capture}}}.*"
        yield from ("--drop", capture)
    elif "image" not in pictures:
        yield from ("--rename", f"image={next(iter(pictures))}")
    for name, field in pictures.items():
        if axes := named_axes(field):
            yield from ("--axes", f"{name}={axes}")
        if name in files and field.dtype != np.uint8:
            yield from ("--dtype", f"{name}={field.dtype}")
    if len(files) == len(pictures):
        yield "--keep-encoded"
    if any(not decoding.upright for decoding in files.values()):
        yield "--no-exif"
    if any(not (decoding.as_displayed or decoding.indices) for decoding in files.values()):
        yield "--stored-values"
    modes = {files[name].mode if name in files else None for name, field in pictures.items() if field.role != "mask"}
    if len(modes) == 1 and (mode := modes.pop()):
        yield from ("--mode", mode)


def label_options(labels: Labels, folder: Path, has_paths: bool) -> Iterator[str]:
    yield from ("--labels", LABELS, "--path-key", FILE_KEY)
    if labels.has_other_paths:
        yield from ("--rename", f"{labels.path_key}=path")
    if labels.has_other_paths or not has_paths:
        yield from ("--drop", "path")
    if labels.classes:
        yield from ("--classes", str(folder / CLASSES))
    for name, field in labels.fields.items():
        if name in labels.never_filled or "=" in name or not name:
            continue
        if name in labels.classes:
            yield from ("--categorical", name)
        elif field.nodata is not None:  # It is written as NaN, which needs a float.
            continue
        if str(field.dtype) not in USUAL_DTYPES and not str(field.dtype).startswith("complex"):
            yield from ("--dtype", f"{name}={field.dtype}")


def losses(pictures: Mapping[str, Field], formats: Mapping[str, str], labels: Labels) -> Iterator[str]:
    """What no option gives back."""
    for name, field in (dict(pictures) | labels.fields).items():
        traits, is_label = traits_of(field), name in labels.fields
        lost = {
            "the names of its classes": field.classes and name not in labels.classes,
            f"its role, {field.role}": is_label and field.role not in (None, "other", default_role(name)),
            "its type": is_label and (name in labels.never_filled or str(field.dtype).startswith("complex")),
            "its tie to the geometry": is_label and traits.geometry in ("affine", "spacing"),
            "that it is not in the stored image's pixels": traits.frame not in (None, "stored"),
            "its packing": packing_text(field),
            "its units": "units" in attributes_of(field),
            "its nodata": field.nodata is not None and formats.get(name, "tiff") != "tiff",
            "its type, since its nodata is now NaN": is_label and field.nodata is not None,
        }
        if parts := [what for what, applies in lost.items() if applies]:
            yield f"{' and '.join(parts)} ({name!r})"
    if any(traits_of(field).per_object for field in labels.fields.values()):
        yield "which fields have an entry for each object (name them to DropBoxes)"
