"""Where an image's voxels lie, and moving its values from one such grid to another."""

import enum
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from chunkstore.core import Array, LargeImage, Region, Shape, piece_values
from chunkstore.formats.volumes.extra import import_extra

DIRECTIONS = "RASLPI"  # Of the world's x, y and z, and then their opposites.
# In voxels. Headers hold float32 or a few decimals, so a direction's error grows with the distance from the origin.
TOLERANCE, TOLERANCE_PER_VOXEL = 0.01, 1e-4
ROUNDING = 0.25  # In voxels. A respaced grid has a whole number of them, and so may end this far short of its source.
THIN_SLAB = 8  # In voxels.
TIE_BREAK = 1e-3  # In voxels. A centre that falls on a border goes the same way, whatever the header's rounding.
# The fields in which a conversion that moves a grid records the source's. The shape is in the order Z, Y, X.
SOURCE_AFFINE, SOURCE_SHAPE = "source_affine", "source_shape"


class Known(enum.IntEnum):
    """How much of a grid its file states."""

    SPACING = 0
    CONVENTION = 1  # The voxel size, and a format that has a rule for the rest.
    POSE = 2  # Its position and orientation too.


class Turn(NamedTuple):
    order: tuple[int, ...]  # For each new axis of x, y and z, the old one,
    flips: tuple[bool, ...]  # and whether it then runs backwards.


NO_TURN = Turn((0, 1, 2), (False, False, False))


class VoxelGrid(NamedTuple):
    """The shape and affine of a volume, both in the order x, y, z. A 2D image is one voxel deep."""

    shape: Shape
    numbers: tuple[float, ...]  # The affine, flattened so that a grid can be compared and hashed.
    known: Known
    unit: float | None = None  # The millimetres in its file's unit, where that is stated.
    qform: "VoxelGrid | None" = None  # NIfTI's second affine, if the file has both an sform and a qform.

    @classmethod
    def of(cls, shape: Sequence[int], affine: Array, known: Known) -> "VoxelGrid":
        return cls(tuple(map(int, shape)), tuple((affine + 0.0).ravel().tolist()), known)

    @property
    def affine(self) -> Array:
        return np.reshape(self.numbers, (4, 4))

    @property
    def steps(self) -> Array:
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    def __str__(self) -> str:
        sizes, steps = "×".join(map(str, self.shape[::-1])), "×".join(f"{step:.6g}" for step in self.steps[::-1])
        return f"{sizes} voxels of {steps} from ({', '.join(f'{each:.6g}' for each in self.affine[:3, 3])})"

    def turn_towards(self, directions: Array) -> Turn:
        """The flips and transposition that bring the axes closest to the columns of `directions`."""
        cosines = (directions / np.linalg.norm(directions, axis=0)).T @ (self.affine[:3, :3] / self.steps)
        order = max(itertools.permutations(range(3)), key=lambda order: np.square(cosines[range(3), order]).sum())
        return Turn(order, tuple((cosines[range(3), order] < 0).tolist()))

    def turn(self, turn: Turn) -> "VoxelGrid":
        affine, shape = self.affine[:, [*turn.order, 3]], [self.shape[axis] for axis in turn.order]
        for axis in np.flatnonzero(turn.flips):
            affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
            affine[:, axis] *= -1
        return VoxelGrid.of(shape, affine, self.known)

    def orient(self, code: str) -> "VoxelGrid":
        """Flip and transpose the grid so that x, y and z point as `code` says, as in "RAS"."""
        directions = np.hstack([np.eye(3), -np.eye(3)])[:, [DIRECTIONS.index(letter) for letter in code]]
        return self.turn(self.turn_towards(directions))

    def respace(self, steps: Sequence[float]) -> "VoxelGrid":
        """A grid with voxels of exactly this size, the same centre, and as nearly as possible the same extent."""
        ratios = np.divide(steps, self.steps)
        shape = [max(1, round(size / ratio)) for size, ratio in zip(self.shape, ratios.tolist(), strict=True)]
        change = np.diag([*ratios, 1])
        change[:3, 3] = (np.subtract(self.shape, 1) - ratios * (np.array(shape, float) - 1)) / 2
        return VoxelGrid.of(shape, self.affine @ change, self.known)

    def crop(self, parts: Mapping[str, slice]) -> "VoxelGrid":
        """The grid of a region, which has a slice for each of its axes by letter."""
        x, y, z = (parts.get(axis, slice(0, 1)) for axis in "XYZ")
        affine = self.affine
        affine[:, 3] = affine @ (x.start, y.start, z.start, 1)
        return VoxelGrid.of([part.stop - part.start for part in (x, y, z)], affine, self.known)

    def region_under(self, other: "VoxelGrid") -> dict[str, slice]:
        """By axis, the voxels that the other grid's values are interpolated from."""
        corners, last = other._corners(self)[1].round(6), np.subtract(self.shape, 1)
        low, high = np.floor(corners.min(axis=0)).clip(0, last), np.ceil(corners.max(axis=0)).clip(0, last)
        return {axis: slice(int(start), int(end) + 1) for axis, start, end in zip("XYZ", low, high, strict=True)}

    def _corners(self, within: "VoxelGrid", margin: float = 0) -> tuple[Array, Array]:
        """The indices of the corner voxels, in this grid and in another."""
        own = np.array(list(itertools.product(*((-margin, size - 1 + margin) for size in self.shape), [1])))
        return own[:, :3], np.linalg.solve(within.affine, self.affine @ own.T).T[:, :3]

    def coincides(self, other: "VoxelGrid") -> bool:
        tolerance = TOLERANCE + TOLERANCE_PER_VOXEL * max(self.shape)
        return self.shape == other.shape and bool(np.abs(np.subtract(*self._corners(other))).max() <= tolerance)

    def matches(self, other: "VoxelGrid") -> bool:
        """Whether flips and transpositions turn this grid into the other."""
        return self.turn(self.turn_towards(other.affine[:3, :3])).coincides(other)

    def relative_to(self, image: "VoxelGrid") -> "VoxelGrid":
        """Interpret a mask's grid so as to best fit its image's, since tools may drop the unit or the sform."""
        scale = 1.0 if self.unit and image.unit else (image.unit or 1.0) / (self.unit or 1.0)
        readings = [
            VoxelGrid.of(self.shape, image.affine @ np.linalg.solve(theirs.affine, scaling @ own.affine), self.known)
            for scaling in (np.diag([scale, scale, scale, 1]), np.eye(4))
            for theirs in filter(None, (image, image.qform))
            for own in filter(None, (self, self.qform))
        ]
        return max(readings, key=lambda each: (each.matches(image), image.covers(each), each.overlaps(image)))

    def overlaps(self, other: "VoxelGrid") -> bool:
        corners = self._corners(other, 0.5)[1]
        return bool((corners.max(axis=0) > -0.5).all() and (corners.min(axis=0) < np.subtract(other.shape, 0.5)).all())

    def covers(self, other: "VoxelGrid", margin: float = 0) -> bool:
        """Whether every voxel of the other has its centre in this grid, or at most `margin` voxels outside it."""
        distances = np.abs(other._corners(self)[1] - np.subtract(self.shape, 1) / 2)
        return bool((distances <= np.divide(self.shape, 2) + margin + TOLERANCE).all())

    def shape_of(self, shape: Shape, axes: str) -> Shape:
        """The shape that an image has once it lies on this grid."""
        sizes = dict(zip("XYZ", self.shape, strict=True))
        return tuple(sizes.get(axis, size) for axis, size in zip(axes, shape, strict=True))


def regrid(
    pixels: Array,
    axes: str,
    source: VoxelGrid,
    target: VoxelGrid,
    nearest: bool,
    nodata: float | None = None,
    extend: bool = False,
) -> Array:
    """Move values to another grid, by flips and transpositions where those suffice, and otherwise by interpolation.

    What lies outside the source is `nodata`, or else zero. With `extend`, a source that falls short of the target only
    through the rounding of its shape has its edges repeated instead.
    """
    if "Z" not in axes:
        return regrid(pixels[None], "Z" + axes, source, target, nearest, nodata, extend).squeeze(0)
    xyz, turn = [axes.index(axis) for axis in "XYZ"], source.turn_towards(target.affine[:3, :3])
    pixels = np.moveaxis(pixels, [xyz[axis] for axis in turn.order], xyz)
    pixels = np.flip(pixels, tuple(itertools.compress(xyz, turn.flips)))
    if (source := source.turn(turn)).coincides(target):
        return np.ascontiguousarray(pixels)
    result = np.empty(target.shape_of(pixels.shape, axes), pixels.dtype)
    volumes, results = (np.moveaxis(each, xyz[::-1], (-3, -2, -1)) for each in (pixels, result))
    for index in np.ndindex(volumes.shape[:-3]):
        results[index] = _resample(volumes[index], source, target, nearest or pixels.dtype == bool, nodata)
    if not source.covers(target, ROUNDING if extend else 0):
        results[..., ~coverage(source, target)] = nodata or 0
    return result


def regrid_pieces(
    image: LargeImage, axes: str, source: VoxelGrid, target: VoxelGrid, nearest: bool, nodata: float | None = None
) -> LargeImage:
    """As `regrid`, for an image that is too large to hold. Each region reads only the source voxels it needs."""
    if source.matches(target):  # The rounding in headers must not make a part of it look shifted.
        target = source.turn(source.turn_towards(target.affine[:3, :3]))

    def read(region: Region) -> Array:
        parts = dict(zip(axes, region, strict=True))
        under = parts | source.region_under(grid := target.crop(parts))
        needed, sizes = tuple(under[axis] for axis in axes), [part.stop - part.start for part in region]
        if math.prod(part.stop - part.start for part in needed) <= piece_values(image.dtype) or max(sizes) == 1:
            return regrid(image[needed], axes, source.crop(under), grid, nearest, nodata)
        # Slabs follow the order of a file, but thin ones cut through much of an oblique grid.
        at = next((at for at, size in enumerate(sizes) if size > THIN_SLAB), sizes.index(max(sizes)))
        middle = region[at].start + sizes[at] // 2
        halves = slice(region[at].start, middle), slice(middle, region[at].stop)
        return np.concatenate([read((*region[:at], half, *region[at + 1 :])) for half in halves], axis=at)

    return LargeImage(target.shape_of(image.shape, axes), image.dtype, read)


def _resample(volume: Array, source: VoxelGrid, target: VoxelGrid, nearest: bool, nodata: float | None) -> Array:
    """Interpolate a ZYX volume, repeating its edges beyond it."""
    volume = volume.astype(np.float32) if volume.dtype == np.float16 else volume
    if nearest or not (is_missing := (volume != volume) | (volume == nodata)).any():
        values = _sample(volume, source, target, order=0 if nearest else 1)
    else:  # A voxel is missing where its nearest is, and elsewhere blends only those that are present.
        values, is_present = _sample(volume, source, target, order=0), ~_sample(is_missing, source, target, order=0)
        exact = np.result_type(volume.dtype, np.float32)
        sums = _sample(np.where(is_missing, 0, volume).astype(exact), source, target, order=1)[is_present]
        means = sums / _sample((~is_missing).astype(exact), source, target, order=1)[is_present]
        values[is_present] = np.rint(means) if volume.dtype.kind in "iu" else means
    return values


def coverage(grid: VoxelGrid, other: VoxelGrid) -> Array:
    """For each voxel of `other`, in the order ZYX, whether it lies within `grid`."""
    return _sample(np.ones(grid.shape[::-1], bool), grid, other, order=0, mode="grid-constant")


def _sample(volume: Array, source: VoxelGrid, target: VoxelGrid, order: int, mode: str = "nearest") -> Array:
    ndimage = import_extra("scipy.ndimage", "--spacing")
    change = np.linalg.solve(source.affine, target.affine)
    matrix, offset = change[2::-1, 2::-1], change[2::-1, 3] + (TIE_BREAK if order == 0 else 0)
    return np.asarray(ndimage.affine_transform(volume, matrix, offset, target.shape[::-1], order=order, mode=mode))
