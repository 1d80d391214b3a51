"""Putting DICOM frames in order, and finding the grid that they form."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chunkstore.core import Array, DataError
from chunkstore.formats.volumes.grid import Known, VoxelGrid
from chunkstore.formats.volumes.scaling import Scaling

AS_SLICES = "pass --slices to make each file a sample"
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
# Positions are written with few decimals. A slice may stray by this share of a step, or this many millimetres.
STRAY_SHARE, STRAY_MILLIMETRES = 0.02, 0.011
DIRECTION_TOLERANCE = 1e-3

Numbers = tuple[float, ...]  # Empty where a file does not say.


class Frame(NamedTuple):
    name: str  # For messages.
    file: int
    number: int  # Within its file.
    position: Numbers
    directions: Numbers  # Along a row, and then along a column.
    pixel_size: Numbers  # Between rows, and then between columns.
    thickness: float
    time: Numbers
    scaling: Scaling
    offset: float | None  # Along the normal, where its file says that its frames are slices.

    @property
    def has_position(self) -> bool:
        return (len(self.position), len(self.directions), len(self.pixel_size)) == (3, 6, 2)

    @property
    def normal(self) -> Array:
        normal = np.cross(self.directions[:3], self.directions[3:])
        if not abs((length := np.linalg.norm(normal)) - 1) < 0.01:
            raise DataError(f"{self.name} has the orientation {self.directions}, which is not that of a plane")
        return np.asarray(normal / length)


def arrange_frames(
    frames: Sequence[Frame], height: int, width: int
) -> tuple[list[Frame], dict[str, int], VoxelGrid | None]:
    """The frames in order, the sizes of the axes that they run along, and their grid."""
    first, is_one_file = frames[0], frames[-1].file == 0
    advice = "convert it to NIfTI first, as dcm2niix does" if is_one_file else AS_SLICES
    if unpositioned := next((frame for frame in frames if not frame.has_position), None):
        if not is_one_file:
            raise DataError(f"{unpositioned.name} does not say where it lies, so the files form no volume; {advice}")
        frames, lengths = list(frames), {"T": len(frames)}
        if first.offset is not None:  # Slices that do not say where they lie.
            frames.sort(key=lambda frame: (frame.time, abs(frame.offset or 0)))
            lengths = {"T": len({frame.time for frame in frames}), "Z": len({frame.offset for frame in frames})}
            if lengths["T"] * lengths["Z"] != len(frames):
                raise DataError(f"its slices repeat, or some are missing; {advice}")
        affine, shape = np.diag([*first.pixel_size[::-1], first.thickness, 1]), (width, height, lengths.get("Z", 1))
        grid = VoxelGrid.of(shape, affine, Known.SPACING) if len(first.pixel_size) == 2 else None
        return frames, {axis: size for axis, size in lengths.items() if size > 1}, grid
    _check_alike(frames, advice)
    normal = first.normal
    if is_one_file and len({frame.position for frame in frames}) == 1:
        lengths = {"T": len(frames)} if len(frames) > 1 else {}
        return list(frames), lengths, _grid(first, normal * first.thickness, (width, height, 1))
    # Some scanners number the times of a single volume's slices too.
    repeats = len({frame.position for frame in frames}) < len(frames)
    by_time: dict[Numbers, list[Frame]] = {}
    for frame in sorted(frames, key=lambda frame: float(normal @ frame.position)):
        by_time.setdefault(frame.time if repeats else (), []).append(frame)
    volumes = [by_time[time] for time in sorted(by_time)]
    step = _step(volumes[0], normal, advice)
    for volume in volumes[1:]:
        own, usual = ([frame.position for frame in each] for each in (volume, volumes[0]))
        if len(volume) != len(volumes[0]) or np.abs(np.subtract(own, usual)).max() > _tolerance(step):
            raise DataError(
                f"the slices at the time of {volume[0].name} are not those at the time of {volumes[0][0].name}; "
                f"restore any that are missing, or {advice}"
            )
    lengths = {axis: size for axis, size in (("T", len(volumes)), ("Z", len(volumes[0]))) if size > 1}
    ordered = [frame for volume in volumes for frame in volume]
    return ordered, lengths, _grid(ordered[0], step, (width, height, len(volumes[0])))


def _check_alike(frames: Sequence[Frame], advice: str) -> None:
    first = frames[0]
    for frame in frames:
        if max(abs(a - b) for a, b in zip(frame.directions, first.directions, strict=True)) > DIRECTION_TOLERANCE:
            raise DataError(f"{first.name} and {frame.name} are not parallel, so they form no volume; {advice}")
        if max(abs(a / b - 1) for a, b in zip(frame.pixel_size, first.pixel_size, strict=True)) > DIRECTION_TOLERANCE:
            raise DataError(
                f"{first.name} has pixels of {first.pixel_size} mm, but {frame.name} of {frame.pixel_size}; {advice}"
            )


def _tolerance(step: Array) -> float:
    return max(STRAY_SHARE * float(np.linalg.norm(step)), STRAY_MILLIMETRES)


def _step(volume: Sequence[Frame], normal: Array, advice: str) -> Array:
    """The vector from one slice to the next. Under a tilted gantry it is not along the normal."""
    if len(volume) == 1:
        return normal * volume[0].thickness
    positions = np.array([frame.position for frame in volume])
    step, gaps = (positions[-1] - positions[0]) / (len(volume) - 1), np.diff(positions @ normal)
    if gaps.min() < STRAY_MILLIMETRES / 100:
        at = int(gaps.argmin())
        raise DataError(
            f"{volume[at].name} and {volume[at + 1].name} lie at the same position; "
            f"remove the copies or the other acquisition, or {advice}"
        )
    strays = np.linalg.norm(positions - positions[0] - np.arange(len(volume))[:, None] * step, axis=1)
    if strays.max() <= _tolerance(step):
        return np.asarray(step)
    if np.ptp(gaps) < _tolerance(step) / len(gaps):
        raise DataError(f"{volume[int(strays.argmax())].name} lies to one side of the other slices; {advice}")
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    at = int(np.abs(gaps - usual).argmax())
    raise DataError(
        f"a slice is missing or the step is uneven: {volume[at].name} and {volume[at + 1].name} are {gaps[at]:.4g} mm "
        f"apart, and others {usual:.4g} mm; restore what is missing, or {advice}"
    )


def _grid(first: Frame, step: Array, shape: tuple[int, int, int]) -> VoxelGrid:
    affine = np.eye(4)
    along, down = np.reshape(first.directions, (2, 3)) * np.array(first.pixel_size)[::-1, None]
    affine[:3] = np.transpose([along, down, step, first.position])
    return VoxelGrid.of(shape, LPS_TO_RAS @ affine, Known.POSE)
