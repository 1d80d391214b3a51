"""Whether masks lie on the same grid as their images."""

import enum
from collections.abc import Iterable, Mapping

from chunkstore.core import Field, Shape, resized_size, shape_text
from converters.images.recipe import Header

Grid = tuple[Shape, str | None]  # An image's shape and axes.
Resize = int | tuple[int, int] | None

ASPECT_TOLERANCE = 0.05  # In a very small mask, even the rounding of a side is a stretch.


class Fit(enum.IntEnum):
    SAME = 0
    OTHER_SCALE = 1
    OTHER_SIZE = 2
    TRANSPOSED = 3


def fit(mask: Grid, images: tuple[Grid, ...], resize: Resize) -> Fit:
    """Once they are resized. A mask that fits any image of its sample is taken to belong to that one."""
    fits = [_fit(mask, image, resize) for image in images]
    return Fit.SAME if Fit.SAME in fits else fits[0]


def _fit(mask: Grid, image: Grid, resize: Resize) -> Fit:
    if not mask[1] or not image[1]:
        could_agree = len(mask[0]) != len(image[0]) or mask[0] == image[0]
        return Fit.SAME if could_agree else Fit.OTHER_SIZE
    ours, theirs = (dict(zip(axes or "", shape, strict=True)) for shape, axes in (mask, image))
    differing = {axis for axis in ours.keys() & theirs.keys() - {"C"} if ours[axis] != theirs[axis]}
    if not differing:
        return Fit.SAME
    if not differing <= {"Y", "X"} <= ours.keys() & theirs.keys():
        return Fit.OTHER_SIZE
    size, wanted = (ours["Y"], ours["X"]), (theirs["Y"], theirs["X"])
    if size == wanted[::-1]:
        return Fit.TRANSPOSED
    if not has_same_aspect(size, wanted):
        return Fit.OTHER_SIZE
    return Fit.SAME if resize and resized_size(*size, resize) == resized_size(*wanted, resize) else Fit.OTHER_SCALE


def are_stored_so(stored: Mapping[str, Field], grids: Mapping[str, Grid]) -> bool:
    """Whether all samples of the store that is appended to have just these shapes, so that new ones may too."""
    return all(name in stored and stored[name].shape == shape for name, (shape, _) in grids.items())


def has_same_aspect(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether the smaller could be the larger scaled, with its sides rounded."""
    difference = abs(one[0] * other[1] - one[1] * other[0])
    return difference < max(*one, *other) and difference <= ASPECT_TOLERANCE * one[0] * other[1]


def misfit(found: Fit, mask: Grid, image: Grid, image_name: object) -> str:
    """What follows the mask's name in a message."""
    text = f"is {shape_text(mask[0])}, but its image {image_name} is {shape_text(image[0])}"
    if found == Fit.TRANSPOSED:
        return f"{text}, so one of them is turned or transposed"
    if found == Fit.OTHER_SCALE:
        sizes = dict(zip(image[1] or "", image[0], strict=True))
        return f"{text}; to bring them to one size, pass --resize {sizes['Y']}x{sizes['X']}"
    return f"{text}, so it is no scaled copy; save it on its image's grid, or take it as it is with --image"


def orientation_hint(headers: Iterable[Header], no_exif: bool) -> str:
    """For labels whose size is not their image's."""
    if no_exif:
        return "; if the labels follow its orientation tag, leave out --no-exif"
    return "; if the labels ignore its orientation tag, pass --no-exif" * any(each.is_turned for each in headers)
