"""Refusing masks that hold colours or compression artefacts instead of class indices."""

from collections.abc import Callable

from chunkstore.core import DataError
from chunkstore.formats import MOST_LISTED, colour_text
from converters.images.headers import Headers
from converters.images.opening import Files


def check_mask_colours(name: str, headers: Headers, files: Callable[[int], Files]) -> None:
    surveys = {row: header.survey for header, row, _ in headers.distinct() if header.survey}
    if (row := next((row for row, each in surveys.items() if each.has_lossy_artefacts), None)) is not None:
        raise DataError(
            f"{files(row)[0]} is a mask whose values are smeared by lossy compression; to give each pixel the class of "
            f"the nearest colour, list those that were drawn, as in --mask-colors {name}=000000,ffffff for black and "
            "white; or pass --stored-values to keep its values"
        )
    if (row := next((row for row, each in surveys.items() if not each.is_grey), None)) is None:
        return
    colours = sorted({colour for each in surveys.values() for colour in each.colours})
    advice = f"save it with one class index for each pixel, or list its classes with --mask-colors {name}=COLOURS"
    if 0 < len(colours) <= MOST_LISTED:
        listed = ",".join(map(colour_text, colours))
        advice = f"to number its colours from 0, in an order of your choice, pass --mask-colors {name}={listed}"
    raise DataError(
        f"{files(row)[0]} is a mask whose colour channels differ; {advice}; "
        f"or, if each channel is a mask of its own, pass --axes {name}=YXC"
    )
