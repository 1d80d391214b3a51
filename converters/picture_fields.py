"""One field for the images of all samples, from their headers."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from chunkstore.errors import DataError
from chunkstore.schema import Field, shape_text
from converters.pictures import Files, Header, PictureRecipe
from converters.report import Report


def _as_rgb(header: Header) -> Header:
    axes = header.axes or "C"
    return header if "C" in axes else header._replace(shape=(*header.shape, 3), axes=axes + "C")


def _channels(header: Header) -> int | None:
    return header.shape[-1] if (header.axes or "").endswith("C") else None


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
    counts = Counter(header for header in headers if header)
    examples = {header: files(row)[0] for row, header in reversed(list(enumerate(headers))) if header}
    examples = {header: examples[header] for header in counts}

    def require_same(aspect: Callable[[Header], Hashable], describe: Callable[[Header], str], advice: str) -> None:
        kinds = {aspect(header): header for header in reversed(examples)}
        if len(kinds) > 1:
            found = " but ".join(f"{examples[header]} {describe(header)}" for header in reversed(kinds.values()))
            raise DataError(f"{found}; {advice}")

    wide = np.result_type(*{header.dtype for header in counts})
    require_same(
        lambda h: h.dtype,
        lambda h: f"is {h.dtype}",
        f"pass --dtype {name}={wide} to store them together with their values unchanged",
    )
    mode_advice = "pass --mode RGB to drop the alpha" if role == "image" else "save the masks alike"
    require_same(lambda h: h.has_alpha, lambda h: "has alpha" if h.has_alpha else "has no alpha", mode_advice)
    notes = Counter[str]()
    for header, count in counts.items():
        notes.update(dict.fromkeys(header.notes, count))
    channels = {_channels(header) for header in counts} | (
        {stored.shape[-1]} if stored and (stored.axes or "").endswith("C") else set()
    )
    # How a store decodes its encoded images is settled, and the layers of a stack are not colours.
    can_repeat = role == "image" and not recipe.is_stack and not (recipe.keeps_encoded and stored)
    if can_repeat and channels == {None, 3} and not recipe.decoding.mode and all(header.axes for header in counts):
        grey = sum(count for header, count in counts.items() if not _channels(header))
        notes["are grey among RGB ones, and were repeated to three channels"] = grey
        recipe = replace(recipe, decoding=replace(recipe.decoding, mode="RGB"))
        as_rgb = {header: _as_rgb(header) for header in counts}
        headers = [header and as_rgb[header] for header in headers]
        examples = {as_rgb[header]: file for header, file in examples.items()}
    require_same(
        lambda h: (len(h.shape), h.axes, h.has_alpha and _channels(h)),
        lambda h: f"is {shape_text(h.shape)}{f' with axes {h.axes}' if h.axes else ''}",
        "one field cannot hold both, so convert them separately" + f", or {mode_advice}" * next(iter(counts)).has_alpha,
    )
    for note, count in notes.items():
        example = next((file for header, file in examples.items() if note in header.notes), None)
        report.note(f"some images ({count:,}{f', such as {example}' if example else ''}) {note}")
    first = next(iter(examples))
    shapes = [recipe.stored_shape(header) for header in examples]
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    return Field(first.dtype, shape, role, first.axes), replace(recipe, dtype=first.dtype), list(headers)
