"""Whether masks and coordinates lie on the same grid as their images."""

import enum
import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from chunkstore.core import Field, Shape, shape_text
from converters.labels import Record
from converters.pictures.recipe import Header

Grid = tuple[Shape, str | None]  # A picture's shape and axes.
Headers = Sequence[Header | None]

# What labelling tools call the keys that hold positions in a picture.
_COORDINATES = re.compile(r"box|polygon|segmentation|point|landmark|shape|region|result|^[xy]_?(min|max|\d)?$", re.I)


class Fit(enum.IntEnum):
    SAME = 0
    OTHER_SIZE = 1
    TRANSPOSED = 2


@functools.lru_cache(1024)
def fit(mask: Grid, images: tuple[Grid, ...]) -> Fit:
    """A mask that fits any image of its sample is taken to belong to that one."""
    fits = [_fit(mask, image) for image in images]
    return Fit.SAME if Fit.SAME in fits else fits[0]


def _fit(mask: Grid, image: Grid) -> Fit:
    if not mask[1] or not image[1]:
        could_agree = len(mask[0]) != len(image[0]) or mask[0] == image[0]
        return Fit.SAME if could_agree else Fit.OTHER_SIZE
    ours, theirs = (dict(zip(axes or "", shape, strict=True)) for shape, axes in (mask, image))
    if all(ours[axis] == theirs[axis] for axis in ours.keys() & theirs.keys() - {"C"}):
        return Fit.SAME
    is_transposed = ours.get("Y") == theirs.get("X") != theirs.get("Y") == ours.get("X")
    return Fit.TRANSPOSED if is_transposed else Fit.OTHER_SIZE


def misfit(found: Fit, mask: Grid, image: Grid, image_name: object) -> str:
    """What follows the mask's name in a message."""
    text = f"is {shape_text(mask[0])}, but its image {image_name} is {shape_text(image[0])}"
    return text + ", so one of them is turned or transposed" * (found == Fit.TRANSPOSED)


def orientation_hint(headers: Iterable[Header], no_exif: bool) -> str:
    """For labels whose size is not their image's."""
    if no_exif:
        return "; if the labels follow its orientation tag, leave out --no-exif"
    return "; if the labels ignore its orientation tag, pass --no-exif" * any(each.is_turned for each in headers)


def has_coordinates(labels: Mapping[str, Field]) -> bool:
    return any(
        field.role in ("boxes", "keypoints")
        or (field.classes is None and str(field.dtype) not in ("text", "bool") and _COORDINATES.search(name))
        for name, field in labels.items()
    )


def doubtful_turns(
    images: Headers, masks: Sequence[Headers], records: Sequence[Record] | None
) -> Iterator[tuple[int, int | None]]:
    """Rows whose labels may be in stored pixels while their image is turned upright, as no size tells.

    Each comes with the position of its mask, if that is what was turned. `records` is None without coordinates.
    """
    for row, image in enumerate(images):
        if image is None:
            continue
        if image.is_turned and records is not None:
            declared = (records[row].get("height"), records[row].get("width"))
            if not (_changes_size(image) and declared == image.size):
                yield row, None
                continue
        for position, headers in enumerate(masks):
            mask = headers[row]
            if mask and mask.orientation != image.orientation and _changes_size(mask) == _changes_size(image):
                yield row, None if image.is_turned else position
                break


def _changes_size(header: Header) -> bool:
    return header.orientation > 4 and header.size[0] != header.size[1]
