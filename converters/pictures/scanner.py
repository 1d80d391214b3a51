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
from chunkstore.formats import parse_colours
from converters.inputs import Entry
from converters.labels import Naming
from converters.layouts import Samples
from converters.pictures import alignment, appends
from converters.pictures.alignment import Fit
from converters.pictures.boxes import declared_size
from converters.pictures.decathlon import has_modalities
from converters.pictures.headers import unify
from converters.pictures.mask_colours import check_mask_colours
from converters.pictures.orientation import OrientationEvidence
from converters.pictures.placing import Placer
from converters.pictures.recipe import WARP, BadFileError, Files, Header, MovedFiles, PictureRecipe, Scan, resampling

FILES_PER_SCAN = 256
NOTEWORTHY_GROWTH = 3  # Decoding usually grows a JPEG six to ten times, and a PNG about twice.
NOTEWORTHY_BYTES = 1024 * 1024

# Runs jobs in parallel, and gives their results in order.
Spread = Callable[[Iterable[Callable[[], Any]]], Iterable[Any]]
Headers = dict[str, list[Header | None]]  # By field and row. A bad file has none.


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
        self._samples, self._options, self._stored, self._kept = samples, samples.options, stored, kept
        self._keys: dict[str, str] = {}  # By field, its name before --rename.
        self._recipes: dict[str, PictureRecipe] = {}
        self._file_bytes: dict[str, Indices] = {}
        self.faults: dict[int, BadFileError] = {}
        self.stamps = np.zeros((len(samples), 3 if samples.files else 1), np.int64)
        for key, role in samples.roles.items() if samples.files else ():
            if (name := naming.added(key)) is None:
                raise UsageError(f"--drop {key} would leave out the {role}s themselves")
            if isinstance(dtype := naming.dtype(name, key), str):
                raise UsageError(f"--dtype {name} must be a numeric type")
            self._keys[name] = key
            self._recipes[name] = self._recipe(name, dtype, naming.axes(name, key), kept.get(name))
        masks = {each for name in self._with_role("mask") for each in (name, self._keys[name])}
        if odd := self._options.mask_colors.keys() - masks:
            raise UsageError(
                f"--mask-colors {min(odd)} names no mask; the masks are {listing(sorted(masks)) or 'none'}"
            )

    def _recipe(self, name: str, dtype: np.dtype[Any] | None, axes: str | None, kept: Decoding | None) -> PictureRecipe:
        options, key = self._options, self._keys[name]
        role = self._samples.roles[key]
        is_stack = any(f"{{{capture}}}" in (options.image | options.mask).get(key, "") for capture in options.stack)
        if axes and is_stack:
            axes = axes.removesuffix("C")  # Its files have all but that one.
        stored, listed = self._stored.get(name), options.mask_colors.get(name, options.mask_colors.get(key))
        colours = () if listed is None else parse_colours(listed)
        has_planes = "C" in (axes or "") or bool(stored and not is_stack and "C" in (stored.axes or ""))
        checks_colours = role == "mask" and not (colours or has_planes or options.stored_values)
        if role == "mask":
            decoding = Decoding(not options.no_exif, True, "L" if colours or checks_colours else None, axes)
        else:
            decoding = Decoding(not options.no_exif, False, options.mode, axes, not options.stored_values)
        if kept:
            options.refuse(
                ["resize", "stack", "orient", "spacing", *(["mask_colors"] if colours else [])],
                f"changes pixels, and the store keeps {name!r} encoded",
            )
            mode = kept.mode if role == "mask" else options.mode or kept.mode
            if replace(decoding, mode=mode, axes=axes or kept.axes, as_displayed=kept.as_displayed) != kept:
                raise DataError(
                    f"the store decodes {name!r} with another --mode, --axes or --no-exif; use the options that made it"
                )
        elif self._stored and options.keep_encoded and not colours:
            raise DataError(f"the store holds {name!r} decoded, so an append cannot --keep-encoded")
        return PictureRecipe(
            kept or decoding,
            dtype,
            is_stack,
            options.resize,
            resampling(role, options),
            keeps_encoded=bool(kept) or (options.keep_encoded and not colours),
            keeps_stored_values=options.stored_values,
            colours=colours,
            checks_colours=checks_colours,
            name=name,
            sightings=None if options.is_distributed else self._samples.report.sightings,
        )

    def scan(self, spread: Spread, has_coordinates: bool) -> dict[str, PictureFiles]:
        samples = self._samples
        if not self._keys:
            return {}
        headers = {name: self._read_headers(name, spread) for name in self._keys}
        if self._take_modalities_for_channels(headers) | self._follow_orientation(headers, has_coordinates):
            self.stamps[:] = 0
            headers = {name: self._read_headers(name, spread) for name in self._keys}
        if samples.categories is not None:
            self._check_declared_sizes(next(iter(headers.values())))
        self._place(headers)
        self._check_masks(headers)
        if self.faults and len(self.faults) == len(samples):
            raise DataError(f"no sample is left: {listing(self.faults.values(), 3)}")
        return {name: self._plan_field(name, each) for name, each in headers.items()}

    def _plan_field(self, name: str, headers: Sequence[Header | None]) -> PictureFiles:
        samples, key, stored = self._samples, self._keys[name], self._stored.get(name)
        files, role = partial(samples.files_of, key), samples.roles[key]
        sound = [None if row in self.faults else header for row, header in enumerate(headers)]
        if any(header and header.survey for header in sound):
            check_mask_colours(name, sound, files)
        elif role == "mask" and not (name in self._kept or self._recipes[name].colours):
            self._change_decoding(name, mode=None)  # So that it equals that of any other store of plain masks.
        field, recipe, sound = unify(name, role, self._recipes[name], sound, files, stored, samples.report)
        if stored:
            affected = [files(row)[0] for row, each in enumerate(sound) if each and each.depends_on_stored_values]
            store_converts = appends.is_displayed(self._stored, self._kept.get(name))
            appends.check_values_match(affected, store_converts, self._options.stored_values)
            field = appends.with_stored_nodata(name, field, self._stored, samples.report)
        return PictureFiles(field, recipe, partial(_with_move, files, sound), sound, self._file_bytes[name])

    def _change_decoding(self, name: str, **changes: Any) -> None:
        self._recipes[name] = replace(self._recipes[name], decoding=replace(self._recipes[name].decoding, **changes))

    def _take_modalities_for_channels(self, headers: Headers) -> bool:
        """Whether any field is now read so. A store that has them as times goes on that way."""
        names = [
            name
            for name in self._with_role("image")
            if not (self._recipes[name].decoding.axes or (name in self._stored and self._stored[name].axes != "ZYXC"))
            and has_modalities(self._file(name, 0), headers[name], self._options.encoding)
        ]
        for name in names:
            self._change_decoding(name, axes="ZYXC")
        return bool(names)

    def _follow_orientation(self, headers: Headers, has_coordinates: bool) -> bool:
        """Whether the labels fit the stored pixels, so that orientation tags are now ignored."""
        samples, masks = self._samples, {name: headers[name] for name in self._with_role("mask")}
        images = next(iter(headers.values()))
        evidence = OrientationEvidence(samples, images, masks, has_coordinates or bool(self._options.rle))
        if evidence.stored and not (evidence.upright or self._options.upright or self._kept):
            for name in self._keys:
                self._change_decoding(name, upright=False)
            samples.report.note(
                f"the labels of {samples.files[evidence.stored[0]]} have the size of its stored pixels, so no image is "
                "turned by its orientation tag, as under --no-exif"
            )
            return True
        for row in evidence.stored:
            reason = "its labels have the size of its stored pixels, and not of the image once it is turned upright"
            self.fault(row, BadFileError(samples.files[row], f"{reason}; if all labels are so, pass --no-exif"))
        if not self._options.upright:
            evidence.check_settled()
        return False

    def _read_headers(self, name: str, spread: Spread) -> list[Header | None]:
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
        self._file_bytes[name] = file_bytes
        return headers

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

    def _place(self, headers: Headers) -> None:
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

    def _check_masks(self, headers: Headers) -> None:
        names = self._with_role("image")
        for name in self._with_role("mask"):
            for row, mask in enumerate(headers[name]):
                images = [header for each in names if (header := headers[each][row])]
                if mask and row not in self.faults and (reason := self._misfit(name, mask, images, row)):
                    self.fault(row, BadFileError(self._file(name, row), reason))

    def _misfit(self, name: str, mask: Header, images: Sequence[Header], row: int) -> str | None:
        image_name = self._with_role("image")[0]
        places = [image.footprint for image in images if image.footprint]
        if mask.footprint and places and not any(map(mask.footprint.coincides, places)):
            return f"it has {mask.footprint}, but its image {self._file(image_name, row)} has {places[0]}; {WARP}"
        found = alignment.fit(mask.grid, tuple(image.grid for image in images), self._options.resize)
        if found == Fit.SAME or alignment.are_stored_so(self._stored, {name: mask.grid, image_name: images[0].grid}):
            return None
        hint = alignment.orientation_hint([mask, images[0]], self._options.no_exif) if found == Fit.TRANSPOSED else ""
        return f"it {alignment.misfit(found, mask.grid, images[0].grid, self._file(image_name, row))}{hint}"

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
