"""The headers of all the images of a field, and the one `Field` that holds those images."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkstore.core import (
    Array,
    DataError,
    Field,
    Indices,
    is_scaled,
    mark_packed,
    meaning_difference,
    shape_text,
    with_metadata,
)
from converters.images.image_header import Header
from converters.images.opening import File
from converters.images.recipe import ImageRecipe
from converters.images.sources import Source
from converters.inputs import stem_of
from converters.layouts import SERIES_MARK
from converters.report import Report

Examples = Mapping[Header, File]  # The first file that has each distinct header.


@dataclass
class Headers:
    """A header for each row, or None for a bad row. Most rows share one, so a row holds only an index into `kinds`."""

    kinds: list[Header | None]  # The first is None.
    numbers: Array

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, row: int) -> Header | None:
        return self.kinds[int(self.numbers[row])]

    def __setitem__(self, row: int, header: Header) -> None:
        self.numbers[row] = len(self.kinds)
        self.kinds.append(header)

    def __iter__(self) -> Iterator[Header | None]:
        return map(self.kinds.__getitem__, self.numbers)

    def take(self, rows: Indices) -> list[Any]:
        return [self.kinds[number] for number in self.numbers[rows].tolist()]

    def select(self, rows: Indices) -> "Headers":
        used, numbers = np.unique(np.append(0, self.numbers[rows]), return_inverse=True)
        return Headers([self.kinds[number] for number in used.tolist()], numbers[1:])

    def any(self, test: Callable[[Header], object]) -> bool:
        return any(map(test, filter(None, self.kinds)))

    def tabulate(self, value: Callable[[Header], Any], for_bad: Any = 0) -> Array:
        """An integer array of `value(header)` for each row, with `for_bad` in the bad rows."""
        return np.array([value(header) if header else for_bad for header in self.kinds], np.int64)[self.numbers]

    def distinct(self) -> list[tuple[Header, int, int]]:
        """Each header that is in use, with its first row and how many rows have it, in the order of those rows."""
        counts, firsts = np.bincount(self.numbers, minlength=len(self.kinds)), np.full(len(self.kinds), len(self))
        np.minimum.at(firsts, self.numbers, np.arange(len(self)))
        found = zip(self.kinds, firsts.tolist(), counts.tolist(), strict=True)
        return sorted(((header, row, count) for header, row, count in found if header and count), key=lambda e: e[1])


def unify(
    role: str, source: Source, recipe: ImageRecipe, headers: Headers, stored: Field | None, report: Report
) -> tuple[Field, ImageRecipe, Headers]:
    """Derive one `Field` from all headers, and adjust the recipe and headers to it. `stored` is set for an append."""
    # Grey is repeated to RGB, except in masks, stacks and an append of encoded images, whose decoding is fixed.
    may_repeat = role == "image" and not (recipe.decoding.mode or recipe.is_stack or (recipe.keeps_encoded and stored))
    if may_repeat and _has_grey_among_rgb({header for header, _, _ in headers.distinct()}, stored):
        recipe = replace(recipe, decoding=replace(recipe.decoding, mode="RGB"))
        headers = Headers([header and _as_rgb(header) for header in headers.kinds], headers.numbers)
    examples, notes = dict[Header, File](), Counter[str]()
    # An array with no rows still has a header.
    for header, row, count in headers.distinct() or [(header, 0, 0) for header in headers.kinds if header]:
        examples.setdefault(header, source.files(row)[0])
        notes.update(dict.fromkeys(header.notes, count))
    _require_alike(examples, recipe.name, role)
    for note, count in notes.items():
        example = next(file for header, file in examples.items() if note in header.notes)
        report.note(f"some images ({count:,}, such as {example}) {note}")
    first = next(iter(examples))
    by_axis = zip(*map(recipe.stored_shape, examples), strict=True)
    shape = [sizes[0] or None if len(set(sizes)) == 1 else None for sizes in by_axis]
    field = Field(first.dtype, shape, role, first.axes)
    if source.field:
        field = _as_declared(field, source.field, recipe)
    else:
        field = _with_meaning(field, examples, recipe.keeps_stored_values)
        field = with_metadata(field, as_displayed=recipe.decoding.as_displayed)
    return field, replace(recipe, dtype=first.dtype, nodata=field.nodata), headers


def _as_declared(found: Field, declared: Field, recipe: ImageRecipe) -> Field:
    """Keep a source array's metadata, and keep its variable axes variable unless --resize or --mode fixes them."""
    old, new = (each.axes or range(len(each.shape)) for each in (declared, found))
    varying = {axis for axis, size in zip(old, declared.shape, strict=True) if size is None}
    if isinstance(recipe.resize, tuple):
        varying -= {"Y", "X"}
    elif recipe.resize and varying & {"Y", "X"}:
        varying |= {"Y", "X"}
    if recipe.decoding.mode:
        varying -= {"C"}
    shape = tuple(None if axis in varying else size for axis, size in zip(new, found.shape, strict=True))
    classes = declared.classes if found.dtype == declared.dtype or np.dtype(found.dtype).kind in "iu" else None
    return replace(declared, dtype=found.dtype, shape=shape, axes=found.axes, classes=classes)


def _with_meaning(field: Field, examples: Examples, keeps_stored_values: bool) -> Field:
    """Add the no-data value and the packing that the files state. Raises if the files disagree."""
    files = {(header.nodata, header.packing): file for header, file in examples.items()}
    (first, first_file), *others = (
        (with_metadata(replace(field, nodata=nodata), packing=packing), file)
        for (nodata, packing), file in files.items()
    )
    for other, file in others:
        if not (found := meaning_difference(first, other)):
            continue
        if keeps_stored_values and not (is_scaled(first) or is_scaled(other)):
            return field
        option = "leave out --stored-values" if keeps_stored_values else "pass --stored-values to store bare numbers"
        raise DataError(
            f"{first_file} has {found[0]}, but {file} has {found[1]}, so one number would mean two things; "
            f"rewrite them to agree, convert them separately, or {option}"
        )
    return mark_packed(first) if keeps_stored_values else first


def _channels(image: Header | Field) -> int | None:
    return image.shape[-1] if (image.axes or "").endswith("C") else None


def _has_grey_among_rgb(headers: set[Header], stored: Field | None) -> bool:
    channels = set(map(_channels, headers)) | ({3} if stored and _channels(stored) == 3 else set())
    return channels == {None, 3} and all(_channels(each) or "C" not in (each.axes or "C") for each in headers)


def _as_rgb(header: Header) -> Header:
    if _channels(header):
        return header
    notes = (*header.notes, "are grey among RGB ones, and were repeated to three channels")
    return header._replace(shape=(*header.shape, 3), axes=f"{header.axes}C", notes=notes, data_offset=None)


def _require_alike(examples: Examples, name: str, role: str) -> None:
    def require(aspect: Callable[[Header], Hashable], describe: Callable[[Header], str], advice: str) -> None:
        kinds: dict[Hashable, Header] = {}
        for header in examples:
            kinds.setdefault(aspect(header), header)
        if len(kinds) > 1:
            raise DataError(
                " but ".join(f"{examples[each]} {describe(each)}" for each in kinds.values()) + f"; {advice}"
            )

    wide = np.result_type(*{header.dtype for header in examples})
    drop_alpha = "pass --mode RGB to drop the alpha" if role == "image" else "save the masks alike"
    require(
        lambda header: header.has_alpha, lambda header: "has alpha" if header.has_alpha else "has no alpha", drop_alpha
    )
    require(
        lambda header: header.has_alpha and _channels(header),
        lambda header: f"is {shape_text(header.shape)}",
        drop_alpha,
    )
    require(
        lambda header: (len(header.shape), header.axes),
        lambda header: f"is {shape_text(header.shape)}" + (f" with axes {header.axes}" if header.axes else ""),
        f"one field cannot hold both, so {_advice_on_kinds(examples, name, role)}",
    )
    require(
        lambda header: header.dtype,
        lambda header: f"is {header.dtype}",
        f"pass --dtype {name}={wide} to store them together with their values unchanged",
    )


def _advice_on_kinds(examples: Examples, name: str, role: str) -> str:
    if len({len(header.shape) for header in examples}) == 1:
        return f"convert them separately, or name their axes with --axes {name}=AXES"
    file = examples[max(examples, key=lambda header: len(header.shape))].name
    folders = "".join(f"{{folder{depth}}}/" if depth else "{label}/" for depth in range(file.count("/")))
    pattern = folders[:-1] if file.endswith(SERIES_MARK) else f"{folders}{{name}}{file[len(stem_of(file)) :]}"
    return f"convert them separately, choosing the files of one kind as in --{role} '{name}={pattern}'"
