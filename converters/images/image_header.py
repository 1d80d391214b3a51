"""`Header`, what is known of one image before it is decoded, and the header of a stack of files."""

import math
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Packing, Shape, shape_text
from chunkstore.formats import ColourSurvey, Footprint, Known, VoxelGrid
from converters.images.opening import BadFileError, Files

WARP = "resample it onto that grid, as gdalwarp does, or save it without georeferencing if that is wrong"


class Move(NamedTuple):
    sources: tuple[VoxelGrid, ...]  # Of each layer.
    target: VoxelGrid


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    axes: str | None
    has_alpha: bool
    orientation: int  # The one that is applied.
    notes: tuple[str, ...]
    can_stay_encoded: bool = True
    grids: tuple[VoxelGrid | None, ...] = ()  # One for each layer of a stack. Empty if none has a grid.
    move: Move | None = None
    nodata: float | None = None
    packing: Packing | None = None
    footprint: Footprint | None = None
    survey: ColourSurvey | None = None  # Of a mask that has colours, or is compressed with loss.
    depends_on_stored_values: bool = False  # Its values are inverted, YCbCr or packed.
    data_offset: int | None = None  # Where its one file holds the stored values as they are.

    @property
    def grid(self) -> VoxelGrid | None:
        return self.grids[0] if self.grids else None

    @property
    def peak_values(self) -> int:
        """The number of values before or after regridding, whichever is larger."""
        sources = [grid.shape_of(self.shape, self.axes or "") for grid in self.move.sources] if self.move else []
        return max(map(math.prod, [self.shape, *sources]))

    @property
    def pixel_range(self) -> range:
        """The bytes of its file that are its values."""
        assert self.data_offset is not None
        return range(self.data_offset, self.data_offset + math.prod(self.shape) * self.dtype.itemsize)

    @property
    def is_turned(self) -> bool:
        return self.orientation != 1

    @property
    def has_size(self) -> bool:
        return {"Y", "X"} <= set(self.axes or "")

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        assert self.axes is not None
        return self.shape[self.axes.index("Y")], self.shape[self.axes.index("X")]


def stack_headers(name: str, files: Files, headers: list[Header]) -> Header:
    """The header of these files as the channels of one image. Raises if they do not fit together."""
    first = headers[0]
    for entry, header in zip(files, headers, strict=True):
        if "C" in (header.axes or ""):
            raise BadFileError(
                entry, "it has channels of its own, so it cannot be one channel of a stack; see --mode L"
            )
        # Volumes that say where they lie are compared later, by their grids.
        are_located = all(each.grid and each.grid.known == Known.POSE and each.axes == "ZYX" for each in headers)
        if header.dtype != first.dtype or (header.shape != first.shape and not are_located):
            found, wanted = (f"{each.dtype} {shape_text(each.shape)}" for each in (header, first))
            wide = np.result_type(header.dtype, first.dtype)
            advice = f"; pass --dtype {name}={wide}" if header.dtype != first.dtype else ""
            raise BadFileError(entry, f"it is {found}, but is stacked with {files[0]}, which is {wanted}{advice}")
        if header.nodata != first.nodata:
            raise BadFileError(
                entry,
                f"its no-data value is {header.nodata}, but it is stacked with {files[0]}, whose is {first.nodata}; "
                "give them one value, or take each as a field of its own with --image",
            )
        if header.footprint and first.footprint and not header.footprint.coincides(first.footprint):
            raise BadFileError(
                entry, f"it has {header.footprint}, but is stacked with {files[0]}, which has {first.footprint}; {WARP}"
            )
    grids, surveys = tuple(header.grid for header in headers), [each.survey for each in headers if each.survey]
    first = first._replace(
        grids=grids if any(grids) else (),
        packing=first.packing if all(each.packing == first.packing for each in headers) else None,
        survey=min(surveys, key=lambda each: (not each.has_lossy_artefacts, each.is_grey), default=None),
        depends_on_stored_values=any(each.depends_on_stored_values for each in headers),
    )
    notes = tuple(dict.fromkeys(note for header in headers for note in header.notes))
    return first._replace(shape=(*first.shape, len(headers)), axes=first.axes and first.axes + "C", notes=notes)
