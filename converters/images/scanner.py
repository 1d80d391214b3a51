"""Planning the fields of images and masks from their headers."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import (
    MAX_SAMPLE_BYTES,
    DataError,
    Decoding,
    Field,
    Indices,
    UsageError,
    byte_size,
    groups,
    is_oversized,
    itemize,
    shape_text,
)
from chunkstore.formats import parse_colours
from converters.images import alignment
from converters.images.decathlon import has_modalities
from converters.images.field import ImageField
from converters.images.grid_alignment import GridAligner
from converters.images.headers import Headers, unify
from converters.images.image_header import WARP, Header
from converters.images.mask_colours import check_mask_colours
from converters.images.opening import BadFileError, File, Files
from converters.images.orientation import OrientationEvidence
from converters.images.recipe import ImageRecipe
from converters.images.sources import ArraySource, FileSource, Source
from converters.inputs import ArrayInput, Entry
from converters.labels import Naming, as_number
from converters.layouts import Samples

NOTEWORTHY_GROWTH = 3  # Decoding usually grows a JPEG six to ten times, and a PNG about twice.
NOTEWORTHY_BYTES = 1024 * 1024

# Runs jobs in parallel and yields their results in order. The int is the rough number of rows in a job.
ParallelMap = Callable[[Iterable[Callable[[], Any]], int], Iterable[Any]]


class ImageScanner:
    """The constructor reserves the fields' names, and `scan` then reads the headers."""

    def __init__(
        self,
        samples: Samples,
        arrays: Mapping[str, ArrayInput],
        naming: Naming,
        stored: Mapping[str, Field],
        kept: Mapping[str, Decoding],
    ) -> None:
        """`stored` has the fields of the store that is appended to, and `kept` those that it holds encoded."""
        self._samples, self._options, self._stored, self._kept = samples, samples.options, stored, kept
        self._roles: dict[str, str] = {}
        self._sources: dict[str, Source] = {}
        self._recipes: dict[str, ImageRecipe] = {}
        self._file_bytes: dict[str, Indices] = {}
        self.faults: dict[int, BadFileError] = {}
        self.stamps = np.zeros(len(samples), np.uint32)
        for key, role in samples.roles.items() if samples.files else ():
            if (name := naming.claim_final(key)) is None:
                raise UsageError(f"--drop {key} would leave out the {role}s themselves")
            self._add(name, role, FileSource(partial(samples.files_of, key)), naming.dtype(name, key))
            self._recipes[name] = self._for_files(self._recipes[name], key, naming.axes(name, key))
        old_names = {new: old for old, new in self._options.rename.items()}
        for name, array in sorted(arrays.items(), key=lambda item: item[1].field.role != "image"):
            source = ArraySource.of(name, array, len(samples), self._options, kept.get(name))
            self._add(name, array.field.role or "image", source, naming.dtype(name, old_names.get(name, name)))
            self._recipes[name] = replace(self._recipes[name], keeps_encoded=bool(source.decoding))
        if not self._with_role("image"):
            self._options.refuse(["resize", "mode"], "finds no image; name one with --image NAME=ARRAY")
        masks = {each for name in self._with_role("mask") for each in (name, old_names.get(name, name))}
        if odd := self._options.mask_colors.keys() - masks:
            raise UsageError(
                f"--mask-colors {min(odd)} names no mask; the masks are {itemize(sorted(masks)) or 'none'}"
            )

    def _add(self, name: str, role: str, source: Source, dtype: np.dtype[Any] | str | None) -> None:
        if isinstance(dtype, str):
            raise UsageError(f"--dtype {name} must be a numeric type")
        options, is_image = self._options, role == "image"
        decoding = Decoding(not options.no_exif, role == "mask", options.mode if is_image else None)
        resampling = "nearest" if role == "mask" else options.filter or "lanczos"
        self._roles[name], self._sources[name] = role, source
        self._recipes[name] = ImageRecipe(
            name, decoding, dtype, options.resize, resampling, self._samples.report.warnings
        )

    def _for_files(self, recipe: ImageRecipe, key: str, axes: str | None) -> ImageRecipe:
        """Add the options that say how files are read."""
        options, name, is_mask = self._options, recipe.name, recipe.decoding.indices
        is_stack = any(f"{{{capture}}}" in (options.image | options.mask).get(key, "") for capture in options.stack)
        if axes and is_stack:
            axes = axes.removesuffix("C")  # Its files have all but that one.
        stored, kept = self._stored.get(name), self._kept.get(name)
        listed = options.mask_colors.get(name, options.mask_colors.get(key))
        colours = () if listed is None else parse_colours(listed)
        has_planes = "C" in (axes or "") or bool(stored and not is_stack and "C" in (stored.axes or ""))
        checks_colours = is_mask and not (colours or has_planes or options.stored_values)
        decoding = replace(recipe.decoding, axes=axes, as_displayed=not (is_mask or options.stored_values))
        if is_mask and (colours or checks_colours):
            decoding = replace(decoding, mode="L")
        if kept:
            options.refuse(
                ["resize", "stack", "orient", "spacing", *(["mask_colors"] if colours else [])],
                f"changes pixels, and the store keeps {name!r} encoded",
            )
            mode = kept.mode if is_mask else options.mode or kept.mode
            if replace(decoding, mode=mode, axes=axes or kept.axes, as_displayed=kept.as_displayed) != kept:
                raise DataError(
                    f"the store decodes {name!r} with another --mode, --axes or --no-exif; use the options that made it"
                )
        elif self._stored and options.keep_encoded and not colours:
            raise DataError(f"the store holds {name!r} decoded, so an append cannot --keep-encoded")
        return replace(
            recipe,
            decoding=kept or decoding,
            is_stack=is_stack,
            keeps_encoded=bool(kept) or (options.keep_encoded and not colours),
            keeps_stored_values=options.stored_values,
            colours=colours,
            checks_colours=checks_colours,
        )

    def scan(self, run_jobs: ParallelMap, has_coordinates: bool) -> dict[str, ImageField]:
        samples, options = self._samples, self._options
        headers = {name: self._read_headers(name, run_jobs) for name in self._sources}
        if not headers:
            return {}
        if self._take_modalities_for_channels(headers) | self._follow_orientation(headers, has_coordinates):
            self.stamps[:] = 0
            headers = {name: self._read_headers(name, run_jobs) for name in self._sources}
        if samples.categories is not None:
            self._check_declared_sizes(next(iter(headers.values())))
        self._check_stills(headers)
        self._align(headers)
        if samples.files or options.mask or options.resize:  # Otherwise a store is copied as it is.
            self._check_masks(headers)
        if self.faults and len(self.faults) == len(samples):
            raise DataError(f"no sample is left: {itemize(self.faults.values(), 3)}")
        if any(each.any(lambda header: is_oversized((header.peak_values,), header.dtype)) for each in headers.values()):
            self._recipes = {name: replace(recipe, beside_oversized=True) for name, recipe in self._recipes.items()}
        images = {name: self._plan_field(name, each) for name, each in headers.items()}
        self._note_growth(list(images.values()))
        return images

    def scan_drawn(self, name: str, field: Field, files: Callable[[int], Files], run_jobs: ParallelMap) -> ImageField:
        """Plan one more field, of masks that are drawn from run lengths once the images' sizes are known."""
        self._add(name, "mask", FileSource(files, field), None)
        return self._plan_field(name, self._read_headers(name, run_jobs))

    def _read_headers(self, name: str, run_jobs: ParallelMap) -> Headers:
        samples, source, count = self._samples, self._sources[name], len(self._samples)
        samples.report.stage(f"Reading headers ({name})" if len(self._sources) > 1 else "Reading headers", count)
        # Workers on other machines are told where each sample goes, so which are bad must be known beforehand.
        decodes = self._options.is_distributed and self._options.skip_bad
        starts = range(0, max(1, count), source.rows_per_scan)
        parts = (np.arange(start, min(start + starts.step, count)) for start in starts)
        jobs = (partial(source.select(rows).scan, self._recipes[name], len(rows), decodes) for rows in parts)
        kinds: dict[Header | None, int] = {None: 0}
        numbers, file_bytes = np.zeros(count, np.int32), np.zeros(count, np.int64)
        stamps = np.zeros(count, np.uint32)
        for start, scans in zip(starts, run_jobs(jobs, starts.step), strict=True):
            rows = slice(start, start + len(scans.numbers))
            known = [kinds.setdefault(each if isinstance(each, Header) else None, len(kinds)) for each in scans.found]
            numbers[rows], file_bytes[rows] = np.array(known)[scans.numbers], scans.file_bytes
            stamps[rows] = scans.stamps
            for row in np.flatnonzero(numbers[rows] == 0).tolist():
                self.fault(start + row, scans.found[scans.numbers[row]])
            samples.report.advance(len(scans.numbers))
        self._file_bytes[name] = file_bytes
        self.stamps = self.stamps * 31 + stamps  # Multiplying makes the result depend on the order of the fields.
        if isinstance(source, FileSource):
            self._sources[name] = replace(source, stamps=stamps)
        return Headers(list(kinds), numbers)

    def fault(self, row: int, error: BadFileError) -> None:
        if not self._options.skip_bad:
            raise error.with_advice()
        self.faults.setdefault(row, error)

    def _plan_field(self, name: str, headers: Headers) -> ImageField:
        role, source, stored = self._roles[name], self._sources[name], self._stored.get(name)
        headers.numbers[list(self.faults)] = 0
        if any(header.survey for header, _, _ in headers.distinct()):
            check_mask_colours(name, headers, source.files)
        elif role == "mask" and not (name in self._kept or self._recipes[name].colours):
            self._change_decoding(name, mode=None)  # So that it equals that of any other store of plain masks.
        field, recipe, headers = unify(role, source, self._recipes[name], headers, stored, self._samples.report)
        decoding = source.decoding if isinstance(source, ArraySource) else recipe.decoding
        encoding = decoding if recipe.keeps_encoded else None
        return ImageField(field, source, recipe, headers, self._file_bytes[name], encoding)

    def _change_decoding(self, name: str, **changes: Any) -> None:
        self._recipes[name] = replace(self._recipes[name], decoding=replace(self._recipes[name].decoding, **changes))

    def _take_modalities_for_channels(self, headers: Mapping[str, Headers]) -> bool:
        """Read the Decathlon's fourth axis as channels, unless the store has it as time. True if any field changed."""
        names = [
            name
            for name in self._with_role("image")
            if not (self._recipes[name].decoding.axes or (name in self._stored and self._stored[name].axes != "ZYXC"))
            and isinstance(first := self._file(name, 0), Entry)
            and has_modalities(first, headers[name].kinds, self._options.encoding)
        ]
        for name in names:
            self._change_decoding(name, axes="ZYXC")
        return bool(names)

    def _follow_orientation(self, headers: Mapping[str, Headers], has_coordinates: bool) -> bool:
        """Ignore orientation tags if the labels fit the stored pixels. Returns whether they are now ignored."""
        if not any(each.any(lambda header: header.is_turned) for each in headers.values()):
            return False
        samples, masks = self._samples, {name: headers[name] for name in self._with_role("mask")}
        images = next(iter(headers.values()))
        evidence = OrientationEvidence(samples, images, masks, has_coordinates or bool(self._options.rle))
        if evidence.stored and not (evidence.upright or self._options.upright or self._kept):
            for name in self._sources:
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
            evidence.check_decided()
        return False

    def _check_declared_sizes(self, headers: Headers) -> None:
        """Reject images whose size differs from the one that their labels declare, since their boxes would be wrong."""
        for row, (header, record) in enumerate(zip(headers, self._samples.records, strict=True)):
            if not (header and header.axes):
                continue
            stated = zip((as_number(record.get(key)) for key in ("height", "width")), header.size, strict=True)
            declared = tuple(size if size and not math.isnan(size) else own for size, own in stated)
            if declared != header.size:
                hint = alignment.orientation_hint([header], self._options.no_exif)
                found, said = ("{} high and {} wide".format(*size) for size in (header.size, declared))
                self.fault(
                    row, BadFileError(self._samples.files[row], f"it is {found}, but its label says {said}{hint}")
                )

    def _check_stills(self, headers: Mapping[str, Headers]) -> None:
        """Reject animations if most images are stills, since one field cannot hold both."""
        for name, each in headers.items():
            stills = each.tabulate(lambda header: header.axes in ("YX", "YXC"))
            rows = np.flatnonzero(each.tabulate(lambda header: header.axes in ("TYX", "TYXC")))
            for row in rows.tolist() if stills.sum() > len(rows) else ():
                self.fault(row, BadFileError(self._file(name, row), "it is an animation, and most images are stills"))

    def _align(self, headers: Mapping[str, Headers]) -> None:
        aligner = GridAligner(self._roles, lambda name, row: self._sources[name].files(row), self._options)
        for row in np.flatnonzero(next(iter(headers.values())).tabulate(aligner.is_needed)).tolist():
            if row in self.faults:
                continue
            try:
                aligned = aligner.align(row, {name: own for name, each in headers.items() if (own := each[row])})
            except BadFileError as error:
                self.fault(row, BadFileError(error.file, error.reason))
                continue
            for name, header in aligned.items():
                headers[name][row] = header
        aligner.note(self._samples.report)

    def _with_role(self, role: str) -> list[str]:
        return [name for name, own in self._roles.items() if own == role]

    def _file(self, name: str, row: int) -> File:
        return self._sources[name].files(row)[0]

    def _check_masks(self, headers: Mapping[str, Headers]) -> None:
        """Reject masks that do not fit their images. Rows that have the same headers are checked once."""
        names = self._with_role("image")
        for name in self._with_role("mask") if names else ():
            keys = np.zeros(len(self._samples), np.int64)
            for each in (headers[each] for each in (name, *names)):
                keys = np.unique(keys * len(each.kinds) + each.numbers, return_inverse=True)[1]
            for rows in sorted((rows for _, rows in groups(keys)), key=lambda rows: rows[0]):
                mask, images = headers[name][rows[0]], [own for each in names if (own := headers[each][rows[0]])]
                for row in (row for row in map(int, rows) if row not in self.faults):
                    if not (mask and (reason := self._explain_misfit(name, mask, images, row))):
                        break
                    self.fault(row, BadFileError(self._file(name, row), reason))

    def _explain_misfit(self, name: str, mask: Header, images: Sequence[Header], row: int) -> str | None:
        image_name = self._with_role("image")[0]
        footprints = [image.footprint for image in images if image.footprint]
        if mask.footprint and footprints and not any(map(mask.footprint.coincides, footprints)):
            return f"it has {mask.footprint}, but its image {self._file(image_name, row)} has {footprints[0]}; {WARP}"
        # A mask passes if it fits any image of its sample. So does one whose shapes the store already has.
        misfits = [alignment.find_misfit(mask, image, self._options.resize) for image in images]
        stored = [self._stored[each].shape for each in (name, image_name) if each in self._stored]
        if None in misfits or stored == [mask.shape, images[0].shape]:
            return None
        hint = ""
        if misfits[0] == alignment.TRANSPOSED:
            hint = alignment.orientation_hint([mask, images[0]], self._options.no_exif)
            if self._samples.arrays:
                hint = f"; if its axes are in another order, name them with --axes {name}=AXES"
        image = f"{self._file(image_name, row)} is {shape_text(images[0].shape)}"
        return f"it is {shape_text(mask.shape)}, but its image {image}{misfits[0]}{hint}"

    def _note_growth(self, images: Sequence[ImageField]) -> None:
        def must_be_decoded(header: Header) -> bool:
            size = math.prod(header.shape) * header.dtype.itemsize
            return bool(header.move or not header.can_stay_encoded or size > MAX_SAMPLE_BYTES)

        if self._options.resize or self._options.stack or any(each.headers.any(must_be_decoded) for each in images):
            return
        source = sum(int(each.file_bytes.sum()) for each in images)
        total = sum(int(each.stored_bytes().sum()) for each in images)
        if total > max(NOTEWORTHY_GROWTH * source, NOTEWORTHY_BYTES):
            self._samples.report.note(
                f"decoded, these {byte_size(source)} of images take {byte_size(total)} before any compression; "
                "--keep-encoded would store the files as they are"
            )
