"""Deciding whether masks and coordinates were drawn before or after their images' EXIF orientation was applied."""

import re
from collections.abc import Iterator, Mapping, Sequence

from chunkstore.core import DataError
from converters.images.alignment import has_same_aspect
from converters.images.headers import Headers
from converters.images.image_header import Header
from converters.labels import Record, as_number
from converters.layouts import Samples

Size = tuple[float, float]  # Height and width.

# What labelling tools call an image's size, as in LabelMe's imageHeight and Label Studio's original_width.
_SIZE_KEY = re.compile(r"(?:image|img|original)?[_ ]?(height|width)", re.IGNORECASE)


class OrientationEvidence:
    """Evidence from samples that have an orientation tag. One tool labelled the set, so it holds for all samples."""

    def __init__(
        self,
        samples: Samples,
        images: Headers,
        masks: Mapping[str, Headers],
        has_coordinates: bool,
    ) -> None:
        self._samples = samples
        self.upright: list[int] = []  # The rows whose labels fit the turned image,
        self.stored: list[int] = []  # those whose labels fit the stored pixels,
        self._unknown: list[int] = []  # and those that do not show which.
        for row, image in enumerate(images):
            if image is None:
                continue
            own_masks = (headers[row] for headers in masks.values())
            found = [_mask_fits(mask, image) for mask in own_masks if mask and mask.orientation != image.orientation]
            if image.is_turned and has_coordinates:
                fits = self._coordinates_fit(row, image)
                # An image with no object has nothing to lose, though its stated size may still tell.
                if fits is not None or samples.categories is None or samples.objects[row]:
                    found.append(fits)
            if found:
                (self.stored if False in found else self.upright if True in found else self._unknown).append(row)

    def _coordinates_fit(self, row: int, image: Header) -> bool | None:
        if self._samples.targets.is_fractional(self._samples.files[row]):
            return True  # YOLO's are of the turned image by definition.
        sizes = set(_stated_sizes([self._samples.records[row], *self._samples.objects[row][:1]]))
        if not _changes_size(image) or not sizes & {image.size, image.size[::-1]}:
            return None
        return image.size in sizes

    def check_decided(self) -> None:
        """Raise if some rows are undecided, unless all the decided rows fit the upright images."""
        if not self._unknown or (self.upright and not self.stored):
            return
        raise DataError(
            f"some samples ({len(self._unknown):,}, such as {self._samples.files[self._unknown[0]]}) have an "
            "orientation tag that would turn the image and its masks or coordinates differently, and their sizes do "
            "not show which way up they were labelled; pass --upright if the labels fit the images as a viewer shows "
            "them, or --no-exif if they fit the stored pixels"
        )


def _changes_size(header: Header) -> bool:
    return header.orientation > 4 and header.size[0] != header.size[1]


def _mask_fits(mask: Header, image: Header) -> bool | None:
    """Whether a mask fits its image once both are turned upright. None if their sizes cannot tell."""
    if _changes_size(mask) == _changes_size(image) or not (mask.has_size and image.has_size):
        return None
    if mask.size in (image.size, image.size[::-1]):
        return mask.size == image.size
    fits, fits_unturned = (has_same_aspect(size, image.size) for size in (mask.size, mask.size[::-1]))
    return None if fits == fits_unturned else fits


def _stated_sizes(records: Sequence[Record]) -> Iterator[Size]:
    for record in records:
        found = {match[1].lower(): as_number(record[key]) for key in record if (match := _SIZE_KEY.fullmatch(key))}
        if (height := found.get("height")) and (width := found.get("width")):
            yield height, width
        yield from _stated_sizes([value for value in record.values() if isinstance(value, dict)])
