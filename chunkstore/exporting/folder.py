"""Writing a store's samples into a folder, in one pass."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.core import (
    IMAGE_ROLES,
    DataError,
    Field,
    LargeImage,
    UsageError,
    itemize,
    metadata_of,
    run_in_order,
    shape_text,
    with_defaults,
)
from chunkstore.datasets import View, read_stored_runs
from chunkstore.exporting import restoring
from chunkstore.exporting.images import can_hold, encode_image, split_suffix, suffix_for
from chunkstore.exporting.labels import CLASSES, LABELS, Labels, find_unused, text_file
from chunkstore.exporting.large import LargeTiff
from chunkstore.exporting.names import Names, safe_part
from chunkstore.io import system

GEOMETRY = ("affine", "spacing")


class Export:
    """One export of a store to a folder. The constructor checks all that it can before anything is written."""

    def __init__(self, view: View, folder: Path, asked: str | None) -> None:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise DataError(
                f"{folder} {'is not empty' if folder.is_dir() else 'is a file'}; name a new or empty folder"
            )
        if not view.length:
            raise DataError(f"{view.name} has no samples")
        self._view, self._folder, self._asked, fields = view, folder, asked, view.fields
        self._images = _image_fields(view)
        decodings = view.keeping.decodings
        self._files = {name: each for name in self._images if not asked and (each := decodings.get(name))}
        self._has_paths = "path" in fields and fields["path"].dtype == "text"
        ours = {metadata_of(field).geometry: name for name, field in fields.items()}
        self._affine = ours.get("affine") or (
            "affine" if "affine" in fields and fields["affine"].shape == (4, 4) else None
        )
        self._spacing = ours.get("spacing")
        has_affines = "affine" in ours and bool(np.isfinite(view.column(ours["affine"])).all())
        self._formats = {name: self._format(name, has_affines) for name in self._images if name not in self._files}
        # Affine and spacing need no labels if the first image is NIfTI, since converting reads them from its header.
        self._is_nifti = self._formats.get(next(iter(self._images))) == "nifti"
        in_headers = [ours[kind] for kind in GEOMETRY if ours.get(kind) == kind and self._is_nifti and has_affines]
        if "path" in fields and not self._has_paths:
            raise DataError(f"'path' of {view.name} is not text; convert it with --rename path=NAME first")
        self._labels = Labels(view, [name for name in fields if name not in (*self._images, *in_headers, "path")])
        self._names, self._folders = Names([LABELS, CLASSES, restoring.DESCRIPTION]), dict[str, str]()
        (first, field), *others = self._images.items()
        if others or field.role == "mask" or (first != "image" and "image" in fields):
            for name in self._images:
                plain = safe_part("".join(each if each.isalnum() else "_" for each in name.lower()))
                self._folders[name] = find_unused(plain, dict.fromkeys(self._folders.values()))

    def _format(self, name: str, has_affines: bool) -> str:
        field = self._images[name]
        if self._asked is None:
            usual = ["png", "tiff", "npy"]
            if has_affines and "Z" in (field.axes or ""):
                usual.insert(0, "nifti")
            if field.nodata is not None:  # Only a TIFF can state it.
                usual.insert(0, "tiff")
            return next(format for format in usual if can_hold(format, field))
        if not can_hold(self._asked, field):
            raise UsageError(
                f"{self._asked} cannot hold {name!r}, which is {field.dtype} {shape_text(field.shape)} with axes "
                f"{field.axes or 'that are not named'}; leave out --as"
            )
        return self._asked

    def run(self, advance: Callable[[int], None]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        unfinished, threads = self._folder / f"{LABELS}.partial", system.core_count()
        with text_file(unfinished) as lines, ThreadPoolExecutor(threads, "chunkstore-export") as pool:
            for indices, columns in read_stored_runs(self._view, self._files):
                paths, names = columns["path"] if self._has_paths else None, []
                jobs = (partial(self._encode, columns, at, sample) for at, sample in enumerate(indices.tolist()))
                for at, files in enumerate(run_in_order(pool, jobs, 2 * threads)):
                    sample = int(indices[at])
                    number = f"{sample:0{len(str(self._view.length - 1))}}"
                    names.append(self._write(files, paths[at] if paths else number, sample))
                    advance(1)
                lines.write(self._labels.lines(names, paths, columns))
        (self._folder / restoring.DESCRIPTION).write_text(json.dumps(self._restoring_options(), indent=2), "ascii")
        self._labels.finish(unfinished, self._folder)

    def _encode(self, columns: Mapping[str, Any], at: int, sample: int) -> dict[str, bytes | LargeTiff]:
        files, affine = {name: columns[name][at] for name in self._files}, np.eye(4)
        if self._affine and np.isfinite(columns[self._affine][at]).all():
            affine = np.asarray(columns[self._affine][at], np.float64)
        elif self._spacing and np.isfinite(columns[self._spacing][at]).all():
            affine = np.diag([*columns[self._spacing][at][::-1], 1])
        for name, format in self._formats.items():
            try:
                if isinstance(pixels := columns[name][at], LargeImage):
                    files[name] = LargeTiff(pixels, self._images[name], format, self._asked is not None)
                else:
                    files[name] = encode_image(pixels, self._images[name], format, affine, self._asked is not None)
            except DataError as error:
                raise DataError(f"field {name!r} of sample {sample} cannot be exported: {error}") from None
        return {name: files[name] for name in self._images}

    def _write(self, files: Mapping[str, bytes | LargeTiff], path: str, sample: int) -> str:
        """Write one sample's files, and return the name of the first."""
        stem, stored = split_suffix(path)
        kinds = {name: file.miniature if isinstance(file, LargeTiff) else file for name, file in files.items()}
        suffixes = {name: suffix_for(file, stored, name in self._files) for name, file in kinds.items()}
        if self._folders:
            stem = self._names.flat(path, stem, sample)
            names = [f"{self._folders[name]}/{stem}{suffix}" for name, suffix in suffixes.items()]
        else:
            names = [self._names.nest(path, stem, suffix, sample) for suffix in suffixes.values()]
        for name, file in zip(names, files.values(), strict=True):
            (target := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as out:
                file.write(out) if isinstance(file, LargeTiff) else out.write(file)
        return names[0]

    def notes(self) -> Iterator[str]:
        """Yield what the user should be told about the export. Call it after `run`."""
        if count := self._names.changed:
            path, name = self._names.example
            yield (
                f"{count:,} of the stored paths repeat or are no safe name in a folder, and their files have other "
                f"names, such as {name!r} for {path!r:.200}; {self._labels.path_key!r} in {LABELS} has them as stored"
            )
        if lost := list(restoring.describe_losses(self._images, self._formats, self._labels)):
            yield f"converting these files again gives the values back, but not {itemize(lost, 8)}"
        if gained := [repr(name) for name in self._labels.implied if name not in self._labels.fields]:
            yield f"converting these files again adds {itemize(gained)}, to mark the missing classes"

    def _restoring_options(self) -> restoring.Options:
        fields, options = self._view.fields, restoring.label_options(self._labels, self._has_paths)
        capture = find_unused("name", fields)
        patterns = {name: f"{folder}/{{{capture}}}.*" for name, folder in self._folders.items()}
        restoring.add_image_options(self._images, patterns, self._files, options)
        if patterns:
            options["drop"].append(capture)
        if self._is_nifti:
            options["drop"] += [kind for kind in GEOMETRY if kind not in fields]
        return options | {"compression": self._view.keeping.compression}


def _image_fields(view: View) -> dict[str, Field]:
    """The fields to write as image files, images first. If none has such a role, the largest with 2 or more axes."""
    fields = view.fields
    names = [name for role in IMAGE_ROLES for name, field in fields.items() if field.role == role and field.shape]
    if names:
        return {name: fields[name] for name in names}
    if not (arrays := [name for name, field in fields.items() if len(field.shape) > 1 and field.role != "boxes"]):
        raise DataError(f"{view.name} has no images to export")
    name = max(arrays, key=lambda name: math.prod(size or 256 for size in fields[name].shape))
    return {name: with_defaults("image", fields[name])}
