"""One field for the images of all samples, from their headers."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from chunkstore.core import DataError, Field, is_scaled, kept_packed, meaning_difference, shape_text, with_traits
from converters.inputs import Entry, stem_of
from converters.layouts import SERIES_MARK
from converters.pictures.recipe import Files, Header, PictureRecipe
from converters.report import Report

Examples = Mapping[Header, Entry]  # The first file that has each distinct header.


def unify(
    name: str,
    role: str,
    recipe: PictureRecipe,
    headers: Sequence[Header | None],
    files: Callable[[int], Files],
    stored: Field | None,
    report: Report,
) -> tuple[Field, PictureRecipe, list[Header | None]]:
    """The field, and the recipe and headers that lead to it. A header is None for a file that is skipped."""
    # How a store decodes its encoded images is settled, and masks and the layers of a stack are not colours.
    may_repeat = role == "image" and not (recipe.decoding.mode or recipe.is_stack or (recipe.keeps_encoded and stored))
    distinct = set(filter(None, headers))
    if may_repeat and _has_grey_among_rgb(distinct, stored):
        recipe = replace(recipe, decoding=replace(recipe.decoding, mode="RGB"))
        as_rgb = {header: _as_rgb(header) for header in distinct}
        headers = [header and as_rgb[header] for header in headers]
    examples: dict[Header, Entry] = {}
    for row, header in enumerate(headers):
        if header and header not in examples:
            examples[header] = files(row)[0]
    _require_alike(examples, name, role)
    for note, count in Counter(note for header in headers if header for note in header.notes).items():
        example = next(file for header, file in examples.items() if note in header.notes)
        report.note(f"some images ({count:,}, such as {example}) {note}")
    first = next(iter(examples))
    by_axis = zip(*map(recipe.stored_shape, examples), strict=True)
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in by_axis]
    field = _with_meaning(Field(first.dtype, shape, role, first.axes), examples, recipe.keeps_stored_values)
    field = with_traits(field, as_displayed=recipe.decoding.as_displayed)
    return field, replace(recipe, dtype=first.dtype, nodata=field.nodata), list(headers)


def _with_meaning(field: Field, examples: Examples, keeps_stored_values: bool) -> Field:
    """With the no-data value and the units that all files state."""
    files = {(header.nodata, header.packing): file for header, file in examples.items()}
    (first, first_file), *others = (
        (with_traits(replace(field, nodata=nodata), packing=packing), file) for (nodata, packing), file in files.items()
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
    return kept_packed(first) if keeps_stored_values else first


def _channels(picture: Header | Field) -> int | None:
    return picture.shape[-1] if (picture.axes or "").endswith("C") else None


def _has_grey_among_rgb(headers: set[Header], stored: Field | None) -> bool:
    channels = set(map(_channels, headers)) | ({3} if stored and _channels(stored) == 3 else set())
    return channels == {None, 3} and all(header.axes for header in headers)


def _as_rgb(header: Header) -> Header:
    if _channels(header):
        return header
    notes = (*header.notes, "are grey among RGB ones, and were repeated to three channels")
    return header._replace(shape=(*header.shape, 3), axes=f"{header.axes}C", notes=notes)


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
        lambda header: f"is {shape_text(header.shape)}" + f" with axes {header.axes}" * bool(header.axes),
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
