"""Whether masks lie on the same grid as their images."""

from collections.abc import Iterable

from chunkstore.core import resized_size
from converters.images.image_header import Header

Resize = int | tuple[int, int] | None

ASPECT_TOLERANCE = 0.05  # In a very small mask, even the rounding of a side is a stretch.


TRANSPOSED = ", so one of them is turned or transposed"
NO_COPY = ", so it is no scaled copy; save it on its image's grid, or take it as it is with --image"


def find_misfit(mask: Header, image: Header, resize: Resize) -> str | None:
    """Why a mask does not fit its image after --resize, as the end of an error message. None if it fits."""
    if not mask.axes or not image.axes:
        return None if len(mask.shape) != len(image.shape) or mask.shape == image.shape else NO_COPY
    ours, theirs = (dict(zip(each.axes or "", each.shape, strict=True)) for each in (mask, image))
    differing = {axis for axis in ours.keys() & theirs.keys() - {"C"} if ours[axis] != theirs[axis]}
    if not differing:
        return None
    if not differing <= {"Y", "X"} <= ours.keys() & theirs.keys():
        return NO_COPY
    if mask.size == image.size[::-1]:
        return TRANSPOSED
    if not has_same_aspect(mask.size, image.size):
        return NO_COPY
    if resize and resized_size(*mask.size, resize) == resized_size(*image.size, resize):
        return None
    return f"; to bring them to one size, pass --resize {theirs['Y']}x{theirs['X']}"


def has_same_aspect(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether the smaller could be the larger scaled, with its sides rounded."""
    difference = abs(one[0] * other[1] - one[1] * other[0])
    return difference < max(*one, *other) and difference <= ASPECT_TOLERANCE * one[0] * other[1]


def orientation_hint(headers: Iterable[Header], no_exif: bool) -> str:
    if no_exif:
        return "; if the labels follow its orientation tag, leave out --no-exif"
    is_turned = any(each.is_turned for each in headers)
    return "; if the labels ignore its orientation tag, pass --no-exif" if is_turned else ""
