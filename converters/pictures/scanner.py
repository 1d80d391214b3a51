"""The fields that image files fill, planned from the files' headers."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import (
    MAX_SAMPLE_BYTES,
    Array,
    DataError,
    Decoding,
    Field,
    Indices,
    Piecewise,
    Shape,
    UsageError,
    byte_size,
    listing,
)
from converters.inputs import Entry
from converters.labels import Naming
from converters.layouts import Samples
from converters.pictures import alignment
from converters.pictures.alignment import Fit
from converters.pictures.boxes import declared_size, note_stray_boxes
from converters.pictures.headers import unify
from converters.pictures.placing import Placer
from converters.pictures.recipe import BadFileError, Files, Header, MovedFiles, PictureRecipe, Scan, resampling

FILES_PER_SCAN = 256
NOTEWORTHY_GROWTH = 3  # Decoding usually grows a JPEG six to ten times, and a PNG about twice.
NOTEWORTHY_BYTES = 1024 * 1024

# Runs jobs in parallel, and gives their results in order.
Spread = Callable[[Iterable[Callable[[], Any]]], Iterable[Any]]


@dataclass(frozen=True)
class PictureFiles:
    """One field, with an item for each row. A bad row has no header."""

    field: Field
    recipe: PictureRecipe
    files: Callable[[int], Files]
    headers: Sequence[Header | None]
    file_bytes: Indices

    def shape(self, row: int) -> Shape:
        header = self.headers[row]
        assert header is not None
        return self.recipe.stored_shape(header)

    def load(self, row: int) -> Array | Piecewise:
        return self.recipe.load(self.files(row), self.shape(row))

    def sizes(self) -> Indices:
        """Heights and widths, before any resizing."""
        return np.array([header.size if header else (1, 1) for header in self.headers], np.int64)


def _with_move(files: Callable[[int], Files], headers: Sequence[Header | None], row: int) -> Files:
    header = headers[row]
    return MovedFiles(files(row), header.move) if header and header.move else files(row)


class PictureScanner:
    def __init__(
        self, samples: Samples, naming: Naming, stored: Mapping[str, Field], kept: Mapping[str, Decoding]
    ) -> None:
        """`stored` has the fields of the store that is appended to, and `kept` those that it holds encoded."""
        self._samples, self._options, self._stored = samples, samples.options, stored
        self._keys: dict[str, str] = {}  # By field, its name before --rename.
        self._recipes: dict[str, PictureRecipe] = {}
        self.faults: dict[int, BadFileError] = {}
        self.stamps = np.zeros((len(samples), 3 if samples.files else 1), np.int64)
        for key, role in samples.roles.items() if samples.files else ():
            if (name := naming.added(key)) is None:
                raise UsageError(f"--drop {key} would leave out the {role}s themselves")
            if isinstance(dtype := naming.dtype(name, key), str):
                raise UsageError(f"--dtype {name} must be a numeric type")
            self._keys[name] = key
            self._recipes[name] = self._recipe(name, dtype, naming.axes(name, key), kept.get(name))

    def _recipe(self, name: str, dtype: np.dtype[Any] | None, axes: str | None, kept: Decoding | None) -> PictureRecipe:
        options, key = self._options, self._keys[name]
        role = self._samples.roles[key]
        is_stack = any(f"{{{capture}}}" in (options.image | options.mask).get(key, "") for capture in options.stack)
        if axes and is_stack:
            axes = axes.removesuffix("C")  # Its files have all but that one.
        decoding = Decoding(not options.no_exif, role == "mask", None if role == "mask" else options.mode, axes)
        if kept:
            options.refuse(
                ["resize", "stack", "orient", "spacing"], f"changes pixels, and the store keeps {name!r} encoded"
            )
            if replace(decoding, mode=decoding.mode or kept.mode, axes=axes or kept.axes) != kept:
                raise DataError(
                    f"the store decodes {name!r} with another --mode, --axes or --no-exif; use the options that made it"
                )
        elif self._stored and options.keep_encoded:
            raise DataError(f"the store holds {name!r} decoded, so an append cannot --keep-encoded")
        keeps_encoded, filter = options.keep_encoded or bool(kept), resampling(role, options)
        sightings = None if options.is_distributed else self._samples.report.sightings
        return PictureRecipe(kept or decoding, dtype, is_stack, options.resize, filter, keeps_encoded, name, sightings)

    def scan(self, spread: Spread, labels: Mapping[str, Field]) -> dict[str, PictureFiles]:
        samples, pictures = self._samples, {}
        scanned = {name: self._read_headers(name, spread) for name in self._keys}
        if samples.categories is not None:
            self._check_declared_sizes(next(iter(scanned.values()))[0])
        self._place({name: headers for name, (headers, _) in scanned.items()})
        self._check_masks({name: headers for name, (headers, _) in scanned.items()})
        if self.faults and len(self.faults) == len(samples):
            raise DataError(f"no sample is left: {listing(self.faults.values(), 3)}")
        for name, (headers, file_bytes) in scanned.items():
            files, role = partial(samples.files_of, self._keys[name]), samples.roles[self._keys[name]]
            sound = [None if row in self.faults else header for row, header in enumerate(headers)]
            field, recipe, sound = unify(
                name, role, self._recipes[name], sound, files, self._stored.get(name), samples.report
            )
            pictures[name] = PictureFiles(field, recipe, partial(_with_move, files, sound), sound, file_bytes)
        self._note_doubtful_turns(pictures, labels)
        if samples.categories is not None and any(field.role == "boxes" for field in labels.values()):
            note_stray_boxes(samples, next(iter(pictures.values())).headers)
        return pictures

    def _read_headers(self, name: str, spread: Spread) -> tuple[list[Header | None], Indices]:
        samples, count = self._samples, len(self._samples)
        samples.report.stage(f"Reading headers ({name})" if len(self._keys) > 1 else "Reading headers", count)
        # Workers on other machines are told where each sample goes, so which are bad must be known beforehand.
        decodes = self._options.is_distributed and self._options.skip_bad

        def job(start: int) -> Callable[[], list[Scan]]:
            files = [samples.files_of(self._keys[name], row) for row in range(count)[start : start + FILES_PER_SCAN]]
            return partial(self._recipes[name].scan_all, files, decodes)

        headers, file_bytes = list[Header | None](), np.zeros(count, np.int64)
        distinct: dict[Header, Header] = {}  # Most headers are equal, and can be one object.
        for scans in spread(map(job, range(0, count, FILES_PER_SCAN))):
            for row, (header, size, stamp, checksum) in enumerate(scans, start=len(headers)):
                file_bytes[row] = size
                # The last is multiplied so that it depends on the order of the fields.
                sizes, stamps, checksums = self.stamps[row].tolist()
                self.stamps[row] = sizes ^ size, stamps ^ stamp, (checksums * 31 + checksum) % 2**61
                if isinstance(header, BadFileError):
                    self.fault(row, header)
                headers.append(None if isinstance(header, BadFileError) else distinct.setdefault(header, header))
            samples.report.advance(len(scans))
        return headers, file_bytes

    def fault(self, row: int, error: BadFileError) -> None:
        if not self._options.skip_bad:
            raise error.with_advice()
        self.faults.setdefault(row, error)

    def _check_declared_sizes(self, headers: Sequence[Header | None]) -> None:
        """COCO's boxes are in the pixels of an image of the size that it declares."""
        for row, (header, record) in enumerate(zip(headers, self._samples.records, strict=True)):
            if header and header.axes and (declared := declared_size(record, header.size)) != header.size:
                hint = alignment.orientation_hint([header], self._options.no_exif)
                found, said = ("{} high and {} wide".format(*size) for size in (header.size, declared))
                self.fault(
                    row, BadFileError(self._samples.files[row], f"it is {found}, but its label says {said}{hint}")
                )

    def _place(self, headers: Mapping[str, list[Header | None]]) -> None:
        if not headers:
            return
        roles = {name: self._samples.roles[key] for name, key in self._keys.items()}
        placer = Placer(roles, lambda name, row: self._samples.files_of(self._keys[name], row), self._options)
        for row, first in enumerate(next(iter(headers.values()))):
            if first and row not in self.faults and placer.applies(first):
                try:
                    placed = placer.placed(row, {name: own for name, each in headers.items() if (own := each[row])})
                except BadFileError as error:
                    self.fault(row, BadFileError(error.file, error.reason))
                    continue
                for name, header in placed.items():
                    headers[name][row] = header
        placer.note(self._samples.report)

    def _with_role(self, role: str) -> list[str]:
        return [name for name, key in self._keys.items() if self._samples.roles[key] == role]

    def _file(self, name: str, row: int) -> Entry:
        return self._samples.files_of(self._keys[name], row)[0]

    def _check_masks(self, headers: Mapping[str, Sequence[Header | None]]) -> None:
        names = self._with_role("image")
        for name in self._with_role("mask"):
            count, example = 0, ""
            for row, mask in enumerate(headers[name]):
                images = [header for each in names if (header := headers[each][row])]
                if mask is None or row in self.faults:
                    continue
                if (found := alignment.fit(mask.grid, tuple(image.grid for image in images))) == Fit.SAME:
                    continue
                text = alignment.misfit(found, mask.grid, images[0].grid, self._file(names[0], row))
                if found == Fit.TRANSPOSED:
                    hint = alignment.orientation_hint([mask, images[0]], self._options.no_exif)
                    self.fault(row, BadFileError(self._file(name, row), f"it {text}{hint}"))
                else:
                    count, example = count + 1, example or f"{self._file(name, row)} {text}"
            if count:
                self._samples.report.note(f"some masks ({count:,}) differ in size from their images: {example}")

    def _note_doubtful_turns(self, pictures: Mapping[str, PictureFiles], labels: Mapping[str, Field]) -> None:
        images, masks = self._with_role("image"), self._with_role("mask")
        records = self._samples.records if alignment.has_coordinates(labels) else None
        if not images or not (masks or records):
            return
        mask_headers = [pictures[name].headers for name in masks]
        if rows := list(alignment.doubtful_turns(pictures[images[0]].headers, mask_headers, records)):
            row, mask = rows[0]
            self._samples.report.note(
                f"some pictures ({len(rows):,}, such as {self._file(images[0] if mask is None else masks[mask], row)}) "
                "are turned upright by their orientation tag, and their masks or coordinates are not turned with them; "
                "if those were drawn on the stored pixels, pass --no-exif"
            )

    def measured(self, pictures: Mapping[str, PictureFiles]) -> tuple[Indices, Indices]:
        """For each row, the bytes that its pictures take while they are made, and in the store."""
        work_bytes, stored_bytes = np.zeros((2, len(self._samples)), np.int64)
        for each in pictures.values():
            sizes = {
                header: [
                    math.prod(shape) * header.dtype.itemsize
                    for shape in (header.shape, each.recipe.stored_shape(header))
                ]
                for header in filter(None, set(each.headers))
            }
            decoded, stored = np.array([sizes[header] if header else (0, 0) for header in each.headers], np.int64).T
            work_bytes += np.maximum(decoded, stored)
            stored_bytes += each.file_bytes if each.recipe.keeps_encoded else stored
        source, total = sum(int(each.file_bytes.sum()) for each in pictures.values()), int(stored_bytes.sum())
        could_stay_encoded = not (
            work_bytes.max(initial=0) > MAX_SAMPLE_BYTES or self._options.resize or self._options.stack
        ) and all(
            header.can_stay_encoded and not header.move
            for each in pictures.values()
            for header in each.headers
            if header
        )
        if could_stay_encoded and total > max(NOTEWORTHY_GROWTH * source, NOTEWORTHY_BYTES):
            self._samples.report.note(
                f"decoded, these {byte_size(source)} of images take {byte_size(total)} before any compression; "
                "--keep-encoded would store the files as they are"
            )
        return work_bytes, stored_bytes
