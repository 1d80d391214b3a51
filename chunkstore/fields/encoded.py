"""Images kept as their files' bytes, and decoded when they are read."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from chunkstore.core import Array, DamageError, DataError, Decoding, Field, Indices, Mapper, Region, shape_text, varies
from chunkstore.fields.column import Part
from chunkstore.fields.runs import RunColumn, run_parts
from chunkstore.fields.unread import Unread
from chunkstore.images import Picture
from chunkstore.storage import PIXEL_RUN_BYTES


class EncodedColumn(RunColumn):
    @staticmethod
    def suits(field: Field, decoding: Decoding | None) -> bool:
        return decoding is not None

    @staticmethod
    def parts(field: Field) -> list[Part]:
        return run_parts(np.uint8, PIXEL_RUN_BYTES, 1, is_compressed=False)

    def files(self, indices: Indices) -> list[bytes]:
        """Always checked, since a decoder may make a plausible picture of damaged bytes."""
        return self.data.checked_runs(*self._bounds(indices, True))

    def read(self, indices: Indices, check: bool | None) -> Any:
        pictures = list(self.unread(indices, check).whole())
        if varies(self.field):
            return list(map(np.ascontiguousarray, pictures))
        shape = (len(pictures), *(size or 0 for size in self.field.shape))
        return np.array(pictures, self.field.dtype).reshape(shape)

    def unread(self, indices: Indices, check: bool | None) -> Unread:
        return self.pictures_of(self.files(indices))

    def pictures_of(self, files: Sequence[bytes]) -> Unread:
        try:
            pictures = list(map(self._picture, files))
        except DataError as error:
            raise DamageError(str(error)) from None

        def regions(places: Indices, regions: Sequence[Region]) -> Iterator[Array]:
            for place, asked in itertools.groupby(zip(places.tolist(), regions, strict=True), operator.itemgetter(0)):
                first, *others = (region for _, region in asked)
                if not others:
                    yield pictures[place].region(first)
                    continue
                stops = [max(part.stop for part in parts) for parts in zip(first, *others, strict=True)]
                pixels = pictures[place].region(tuple(slice(0, stop) for stop in stops))  # Once for all its views.
                yield from (pixels[region] for region in (first, *others))

        shapes = np.array([picture.shape for picture in pictures], np.int64).reshape(-1, len(self.field.shape))
        return Unread(shapes, np.dtype(self.field.dtype), regions)

    def _picture(self, file: bytes) -> Picture:
        assert self.decoding is not None
        picture = Picture.of_bytes(file, self.decoding, self.field.dtype)
        if not self._fits(picture):
            # The first release, which fixed this shape, missed tags in XMP and after a PNG's pixels.
            picture = Picture.of_bytes(file, replace(self.decoding, upright=False), self.field.dtype)
            if not self._fits(picture):
                raise DataError(f"a file decodes to {shape_text(picture.shape)}, not {shape_text(self.field.shape)}")
        return picture

    def _fits(self, picture: Picture) -> bool:
        shape = self.field.shape
        return shape == picture.shape or all(
            size in (None, got) for size, got in zip(shape, picture.shape, strict=False)
        )

    def loaded(self, indices: Indices, check: bool | None, mapper: Mapper) -> Self:
        return super().loaded(indices, True, mapper)
