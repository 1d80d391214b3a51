"""Bringing the images of each sample onto one grid: that of its first image, after --orient and --spacing."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from chunkstore.core import shape_text
from chunkstore.formats import NO_TURN, Known, VoxelGrid
from converters.images.image_header import Header, Move
from converters.images.opening import BadFileError, File, Files, layers_of
from converters.images.recipe import over_limit
from converters.options import Options
from converters.report import Report

MOST_GROWTH = 64  # A --spacing that makes a scan this much larger, and too large to hold, has the wrong unit.
TURNED = "were flipped or transposed onto the grids of their images"
AS_STORED = "are taken to lie voxel for voxel on their images, since only one of the two says where it lies"


class GridAligner:
    def __init__(self, roles: Mapping[str, str], files: Callable[[str, int], Files], options: Options) -> None:
        self._roles, self._files, self._options = roles, files, options
        self._first = next(iter(roles))
        self._noted = defaultdict[tuple[str, str], list[File]](list)  # By role and note.

    def is_needed(self, first: Header) -> bool:
        if self._options.orient or self._options.spacing:
            return True
        has_others = len(self._roles) > 1 or len(first.grids) > 1
        return has_others and first.grid is not None and first.grid.known > Known.SPACING

    def align(self, row: int, headers: Mapping[str, Header]) -> dict[str, Header]:
        """Return the headers of a sample's images on their common grid, or raise `BadFileError`."""
        first, image = headers[self._first], self._files(self._first, row)[0]
        target, aligned = self._target(first, image), {}
        assert first.grid is not None
        for name, header in headers.items():
            files = [layer[0] for layer in layers_of(self._files(name, row))]
            sources = [
                self._source(name, header, own, file, first.grid, image, target)
                for own, file in zip(header.grids or [None] * len(files), files, strict=True)
            ]
            if None in sources:
                aligned[name] = header
                continue
            shape = target.shape_of(header.shape, header.axes or "")
            reason = over_limit(max(math.prod(shape), math.prod(header.shape)) * header.dtype.itemsize)
            if reason and (self._options.resize or math.prod(shape) > MOST_GROWTH * math.prod(header.shape)):
                raise BadFileError(files[0], f"at this --spacing {reason}")
            aligned[name] = header._replace(
                shape=shape, grids=(target,), move=Move(tuple(filter(None, sources)), target)
            )
        return aligned

    def _target(self, first: Header, image: File) -> VoxelGrid:
        grid, orient, spacing = first.grid, self._options.orient, self._options.spacing
        if orient and (grid is None or grid.known < Known.POSE):
            raise BadFileError(image, "it does not say which way it lies, which --orient needs")
        if grid is None:
            raise BadFileError(image, "it states no voxel size, which --spacing needs")
        is_flat = "Z" not in (first.axes or "")
        grid = grid.orient(orient) if orient else grid
        if is_flat and grid.shape[2] > 1:
            raise BadFileError(image, f"it is one slice, which flips and transposes cannot bring to --orient {orient}")
        if spacing:
            grid = grid.respace([spacing[2], spacing[1], grid.steps[2] if is_flat else spacing[0]])
        return grid

    def _source(
        self,
        name: str,
        header: Header,
        own: VoxelGrid | None,
        file: File,
        grid: VoxelGrid,
        image: File,
        target: VoxelGrid,
    ) -> VoxelGrid | None:
        """The grid to resample a file from, or None to leave it unchanged. `grid` is that of the first `image`."""
        axes, is_mask, is_flat = header.axes or "", self._roles[name] == "mask", grid.shape[2] == 1
        are_located = [each is not None and each.known == Known.POSE for each in (own, grid)]
        # Flat images may be different views, or neighbouring slices.
        if own and all(are_located) and (is_mask or not is_flat) and ("Z" in axes or is_flat):
            own = own.relative_to(grid)
            self._check_grid(name, own, file, grid, image)
            return own
        sizes = dict(zip(axes, header.shape, strict=False))
        if (own.shape if own else (sizes.get("X"), sizes.get("Y"), sizes.get("Z", 1))) == grid.shape:
            if any(are_located) and not is_flat:
                self._noted[self._roles[name], AS_STORED].append(file)
            return grid
        if is_flat and target == grid:
            return None
        if not axes:
            advice = f"name its axes with --axes {name}=AXES"
        else:
            advice = "--spacing can resample it only if both are volumes that say where they lie, so save them alike"
        raise BadFileError(
            file, f"it is {shape_text(header.shape)}, but its image {image} is {shape_text(grid.shape[::-1])}; {advice}"
        )

    def _check_grid(self, name: str, own: VoxelGrid, file: File, grid: VoxelGrid, image: File) -> None:
        turn = own.turn_towards(grid.affine[:3, :3])
        if own.turn(turn).coincides(grid):
            if turn != NO_TURN:
                self._noted[self._roles[name], TURNED].append(file)
            return
        found = f"it has {own.turn(turn)}, and its image {image} has {grid}"
        if not own.overlaps(grid):
            raise BadFileError(
                file,
                f"{found}, so they do not meet and --spacing cannot bring them onto one grid; "
                "if its header is wrong, save it with its image's affine",
            )
        # nibabel's users write the identity, and SimpleITK writes its own, for an array that has no geometry.
        if own.shape == grid.shape and np.array_equal(np.abs(own.affine), np.eye(4)):
            raise BadFileError(
                file, f"{found}, so it seems to be saved without its geometry; save it with its image's affine"
            )
        if not self._options.spacing:
            steps = ",".join(f"{step:.6g}" for step in grid.steps[::-1])
            raise BadFileError(
                file,
                f"it lies on another grid: {found}; pass --spacing {steps} to resample both, "
                "or, if its header is wrong, save it with its image's affine",
            )

    def note(self, report: Report) -> None:
        for (role, note), files in self._noted.items():
            report.note(f"some {role}s ({len(files):,}, such as {files[0]}) {note}")
