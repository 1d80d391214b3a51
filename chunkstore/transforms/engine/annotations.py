"""Moving fields of coordinates with their images, for the transforms and the converters alike.

Each kind of field has a function that moves it, listed in `MOVERS`.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from chunkstore.core import (
    ORIGINAL_SIZE,
    Array,
    DataError,
    Field,
    Indices,
    Shape,
    UsageError,
    cast,
    find_coordinates,
    implied_geometry,
    itemize,
    shape_text,
)
from chunkstore.transforms.engine import polygons
from chunkstore.transforms.engine.batch import Objects
from chunkstore.transforms.engine.polygons import Warp
from chunkstore.transforms.engine.sample import WHOLE_FRAME, FieldSpec

Pairs = Sequence[tuple[int, int]] | None
Columns = dict[str, Any]
Specs = dict[str, FieldSpec]

COORDINATE_ROLES = ("boxes", "keypoints")
TO_SOURCE = "to_source"  # The field that `TrackGeometry` adds, and its kind.
CONVERTED_BOXES = "converted boxes"
GRID_KINDS = ("affine", "spacing", TO_SOURCE)


class Move(NamedTuple):
    """What happens to the images of a batch, with an entry for each row."""

    matrices: Array  # 4×4, from the old x, y, z to the new, all counted from the image's corner.
    old_sizes: Array  # Width and height.
    new_sizes: Array
    clips: Array | None = None  # For a crop or a warp, a flag for each row whose image may lose parts.

    @classmethod
    def scaling(cls, old_sizes: Array, new_sizes: Array) -> Self:
        matrices = np.tile(np.eye(4), (len(old_sizes), 1, 1))
        matrices[:, [0, 1], [0, 1]] = new_sizes / old_sizes
        return cls(matrices, old_sizes, new_sizes)

    def take(self, rows: Indices) -> "Move":
        clips = None if self.clips is None else self.clips[rows]
        return Move(self.matrices[rows], self.old_sizes[rows], self.new_sizes[rows], clips)

    def warps(self) -> list[Warp]:
        planar = self.matrices[:, [0, 1, 3]][:, :, [0, 1, 3]]
        clips = [False] * len(planar) if self.clips is None else self.clips
        return list(map(Warp, planar, self.old_sizes, self.new_sizes, clips))


def cast_coordinates(name: str, values: Array, dtype: np.dtype[Any]) -> Array:
    """Casts coordinates. For an integer dtype they are rounded, and one that would wrap around is an error."""
    if dtype.kind == "f":
        return values.astype(dtype)
    try:
        return cast(np.rint(values), dtype)
    except DataError as error:
        raise DataError(f'in field {name!r}, {error}; put Cast({{{name!r}: "float32"}}) first') from None


def by_row(column: Any) -> Any:
    return column.by_row() if isinstance(column, Objects) else column


def _multiply(matrices: Array, vectors: Array) -> Array:
    """Each matrix times its vector. Here 0 × NaN is 0, so that a missing x does not spoil y."""
    return np.asarray(np.where(matrices == 0, 0, matrices * vectors[:, None]).sum(axis=2))


def gather_boxes(name: str, column: Any) -> Objects:
    if not isinstance(column, Objects) and (odd := [shape for shape in map(np.shape, column) if shape[-1:] != (4,)]):
        reshape = 'put a function first that makes it so, or give it the role "other" through roles'
        raise DataError(f"field {name!r} is {shape_text(odd[0])}, but a box is x, y, width, height; {reshape}")
    return Objects.of(column, (4,))


def _move_boxes(name: str, columns: Columns, specs: Specs, move: Move) -> Objects:
    boxes = gather_boxes(name, columns[name])
    linear, shift = move.matrices[boxes.rows, :2, :2], move.matrices[boxes.rows, :2, 3]
    corners, sides = boxes.values[:, :2].astype(float), boxes.values[:, 2:].astype(float)
    low = shift + _multiply(linear, corners) + _multiply(np.minimum(linear, 0), sides)
    sides = _multiply(np.abs(linear), sides)
    if move.clips is not None:
        high, extent, clips = low + sides, move.new_sizes[boxes.rows], move.clips[boxes.rows, None]
        clipped_low, clipped_high = np.where(clips, np.clip([low, high], 0, extent), [low, high])
        whole = (clipped_low == low) & (clipped_high == high)
        low, sides = clipped_low, np.where(whole, sides, clipped_high - clipped_low)
        flags, visible = f"{name}.visible", ((sides > 0) | whole).all(axis=1)
        if flags in columns:
            visible &= Objects.of(columns[flags], ()).values
        columns[flags] = Objects(visible, boxes.rows, [shape[:-1] for shape in boxes.shapes])
        specs[flags] = FieldSpec((specs[name].shape or ())[:-1], "other")
    return boxes._replace(values=cast_coordinates(name, np.hstack([low, sides]), boxes.values.dtype))


def as_points(name: str, value: Array) -> Array:
    """Floats, with a row for each point: x, y and perhaps a visibility."""
    if not value.ndim or (value.shape[-1] != 2 and value.shape[-1] % 3):
        raise DataError(
            f"field {name!r} is {shape_text(value.shape)}, but keypoints are pairs of x, y or triples with a visibility"
        )
    return value.astype(value.dtype if value.dtype.kind == "f" else float).reshape(-1, 2 if value.shape[-1] == 2 else 3)


def are_labelled(points: Array) -> Array:
    return np.asarray(points[:, 2] != 0 if points.shape[1] == 3 else points.any(axis=1))


def are_inside(xy: Array, extent: Array) -> Array:
    return np.asarray(((xy >= 0) & (xy <= extent)).all(axis=1))


def _gather_points(name: str, column: Any) -> Objects:
    if isinstance(column, Objects):
        return column
    points = [as_points(name, np.asarray(each)) for each in column]
    widths = {each.shape[1] for each in points if len(each)} or {3}
    if len(widths) > 1:
        raise DataError("only some samples have visibilities")
    return Objects.of(points, (widths.pop(),))._replace(shapes=list(map(np.shape, column)))


def _move_keypoints(name: str, columns: Columns, specs: Specs, move: Move) -> Objects:
    points = _gather_points(name, columns[name])
    xy = move.matrices[points.rows, :2, 3] + _multiply(move.matrices[points.rows, :2, :2], points.values[:, :2])
    kept = are_labelled(points.values)
    if move.clips is not None:
        kept &= are_inside(xy, move.new_sizes[points.rows]) | ~move.clips[points.rows]
    values = np.where(kept[:, None], np.hstack([xy, points.values[:, 2:]]), 0)
    return points._replace(values=values.astype(points.values.dtype))


def mirror_order(name: str, spec: FieldSpec, shape: Shape, pairs: Pairs) -> Indices:
    """The permutation of one sample's keypoints that swaps left and right."""
    pairs = spec.metadata.pairs if pairs is None else pairs
    order = np.arange(math.prod(shape) // (2 if shape[-1] == 2 else 3))
    if shape[-1] > 3 or len(shape) == 1:
        count = shape[-1] // 3
    else:  # In a list of varying length, each point is its own object, unless pairs say otherwise.
        count = shape[-2] if pairs or len(shape) > 2 or (spec.shape or (None,))[0] is not None else 1
    if pairs is None and count > 1:
        raise DataError(
            f"a flip must swap the left and right points of field {name!r}, and which those are is not known; "
            "flip with chunkstore's RandomFlip(pairs=[(1, 2), ...]), or pairs=[] if there are none"
        )
    if not pairs or not len(order):
        return order
    ones, others = np.transpose(pairs)
    if (greatest := max(ones.max(), others.max())) >= count:
        raise DataError(f"pairs name point {greatest}, and field {name!r} has {count} to an object, counted from 0")
    objects = order.reshape(-1, count)
    objects[:, ones], objects[:, others] = objects[:, others], objects[:, ones]
    return order


def swap_sides(name: str, column: Any, spec: FieldSpec, where: Array, pairs: Pairs) -> Objects:
    """Swaps the left and right keypoints in the rows that have been mirrored."""
    points = _gather_points(name, column)
    by_shape = {shape: mirror_order(name, spec, shape, pairs) for shape in {*points.shapes}}
    mirrored = np.concatenate([by_shape[shape] for shape in points.shapes]) + np.searchsorted(points.rows, points.rows)
    return points._replace(values=np.where(where[points.rows, None], points.values[mirrored], points.values))


def _move_json(mover: Callable[[Any, Warp], Any], name: str, columns: Columns, specs: Specs, move: Move) -> list[Any]:
    try:
        return list(map(mover, columns[name], move.warps()))
    except DataError as error:
        raise cannot_move(name, error) from error


def cannot_move(name: str, reason: object) -> DataError:
    return DataError(
        f"field {name!r} cannot move with the image: {reason}; leave it out with fields, or keep it as it is with "
        f'open(..., roles={{"{name}": "other"}})'
    )


def _move_area(name: str, columns: Columns, specs: Specs, move: Move) -> Objects:
    areas = Objects.of(columns[name], ())
    linear = move.matrices[areas.rows, :2, :2]
    factors = np.abs(linear[:, 0, 0] * linear[:, 1, 1] - linear[:, 0, 1] * linear[:, 1, 0])
    if move.clips is not None and len(factors):
        guides = {kind_of(spec): columns[each] for each, spec in reversed(specs.items())}  # The first of each kind.
        segmentations, boxes = (by_row(guides.get(kind, [None] * len(areas.shapes))) for kind in ("polygons", "boxes"))
        rows = zip(map(math.prod, areas.shapes), segmentations, boxes, move.warps(), strict=True)
        factors *= [share for row in rows for share in _visible_shares(*row)]
    dtype = areas.values.dtype if areas.values.dtype.kind == "f" else float
    return areas._replace(values=(areas.values * factors).astype(dtype))


def _visible_shares(count: int, segmentations: Any, boxes: Any, warp: Warp) -> list[float]:
    """How much of each object stays in view: by its polygons, or else by its box."""
    segmentations = segmentations if isinstance(segmentations, list) and len(segmentations) == count else [None] * count
    boxes = np.asarray(boxes, float) if np.shape(boxes) == (count, 4) else None
    shares = []
    for number, segmentation in enumerate(segmentations):
        parts = polygons.parse_polygons(segmentation) if isinstance(segmentation, list) else []
        if not parts and boxes is not None:
            parts = [polygons.rectangle_corners(boxes[number, :2], boxes[number, :2] + boxes[number, 2:])]
        moved = list(map(warp.apply, parts if warp.clips else ()))
        kept = [polygons.clip_polygon(each, warp.new_size) for each in moved]
        is_whole = all(one is other for one, other in zip(moved, kept, strict=True))
        whole = 0 if is_whole else sum(map(polygons.polygon_area, moved))
        shares.append(sum(map(polygons.polygon_area, kept)) / whole if whole > 0 else 1)
    return shares


def _to_old_indices(move: Move) -> Array:
    """Matrices from new voxel indices to old ones. An index refers to a voxel's centre, and not its corner."""
    inverse = np.linalg.inv(move.matrices)
    inverse[:, :3, 3] += (inverse[:, :3, :3].sum(axis=2) - 1) / 2
    return inverse


def _move_affine(name: str, columns: Columns, specs: Specs, move: Move) -> Objects:
    """An affine maps a voxel's x, y, z index to millimetres."""
    affines = Objects.of(columns[name], (4, 4))
    return affines._replace(values=cast_coordinates(name, affines.values @ _to_old_indices(move), affines.values.dtype))


def _move_spacing(name: str, columns: Columns, specs: Specs, move: Move) -> Objects:
    """The spacing is a voxel's size along Z, Y and X."""
    steps = Objects.of(columns[name], (3,))
    squares = _multiply(np.square(_to_old_indices(move)[:, :3, :3]).mT, np.square(steps.values[:, ::-1]))
    return steps._replace(values=cast_coordinates(name, np.sqrt(squares)[:, ::-1], steps.values.dtype))


def _move_to_source(name: str, columns: Columns, specs: Specs, move: Move) -> Objects:
    """The matrix maps x, y in the result back to the source. It becomes NaN once x and y depend on z."""
    matrices, inverse = Objects.of(columns[name], (3, 3)), np.linalg.inv(move.matrices)
    inverse[inverse[:, :2, 2].any(axis=1)] = np.nan
    return matrices._replace(values=matrices.values @ inverse[:, [0, 1, 3]][:, :, [0, 1, 3]])


# The order matters: an area is computed from its polygons and box before those move.
MOVERS: dict[str, Callable[[str, Columns, Specs, Move], Any]] = {
    "area": _move_area,
    "boxes": _move_boxes,
    "keypoints": _move_keypoints,
    "polygons": partial(_move_json, polygons.move_segmentation),
    "shapes": partial(_move_json, polygons.move_shapes),
    "affine": _move_affine,
    "spacing": _move_spacing,
    TO_SOURCE: _move_to_source,
}


def kind_of(spec: FieldSpec) -> str | None:
    """The field's key in `MOVERS`, if it moves. The role "other" stops that, except for affine and spacing."""
    if spec.role is None or spec.metadata.geometry in GRID_KINDS:
        return spec.metadata.geometry
    return spec.role if spec.role in COORDINATE_ROLES else None


def check_unconverted(name: str, spec: FieldSpec) -> None:
    if spec.metadata.geometry == CONVERTED_BOXES:
        raise UsageError(f"field {name!r} is no longer x, y, width, height; put one ConvertBoxes after this")


def move_fields(names: Iterable[str], columns: Columns, specs: Specs, move: Move) -> None:
    """Moves the named columns, and may leave them as `Objects`."""
    kinds = {name: kind_of(specs[name]) for name in names}
    for kind, mover in MOVERS.items():
        for name in (name for name in kinds if kinds[name] == kind):
            columns[name] = mover(name, columns, specs, move)


def move_values(name: str, field: Field, values: Any, move: Move) -> list[Any]:
    """Moves the values of one field, which has an item for each row."""
    columns = {name: values}
    move_fields([name], columns, {name: FieldSpec.of_field(field)}, move)
    return list(by_row(columns[name]))


def original_sizes(name: str, columns: Columns, specs: Specs) -> Array:
    """The widths and heights of the images that a field in source pixels was drawn on."""
    if specs[name].is_stale:
        raise cannot_move(name, "it is in the pixels of the whole image, from before it was cut or moved")
    if any(spec.metadata.regridded for spec in specs.values()):
        raise cannot_move(name, "it is in source pixels, and the store does not record how its images were moved")
    if ORIGINAL_SIZE not in columns or np.shape(columns[ORIGINAL_SIZE])[1:] != (2,):
        raise DataError(f"field {name!r} is in the pixels of the images before --resize; read {ORIGINAL_SIZE!r} too")
    return np.array(columns[ORIGINAL_SIZE])[:, ::-1]


def find_movers(columns: Columns, specs: Specs, sizes: Callable[[], Array]) -> list[str]:
    """Names the fields that must move with the images. Any in source pixels is first scaled to the images' `sizes`.

    Any other field that looks like coordinates is refused, unless it has the role "other".
    """
    for name, spec in specs.items():
        check_unconverted(name, spec)
        if spec.role is None and not spec.metadata.geometry and not isinstance(columns[name][0], str):
            geometry = implied_geometry(name, None if spec.shape is None else len(spec.shape), specs)
            specs[name] = spec._replace(metadata=spec.metadata._replace(geometry=geometry)) if geometry else spec
        elif spec.role == "other" and not kind_of(spec) and (spec.metadata.geometry or spec.metadata.frame):
            specs[name] = spec._replace(is_stale=True)
    _refuse_unknown(columns, specs)
    names = [name for name, spec in specs.items() if kind_of(spec)]
    for name in (name for name in names if specs[name].metadata.frame in ("original", WHOLE_FRAME)):
        move_fields([name], columns, specs, Move.scaling(original_sizes(name, columns, specs), sizes()))
        specs[name] = specs[name]._replace(metadata=specs[name].metadata._replace(frame=None))
    return names


def _refuse_unknown(columns: Columns, specs: Mapping[str, FieldSpec]) -> None:
    unknown = {name: spec for name, spec in specs.items() if not (spec.role or kind_of(spec) or spec.is_class_index)}
    numbers = {name: len(spec.shape) for name, spec in unknown.items() if spec.shape is not None}
    if found := find_coordinates(numbers, {name: columns[name] for name in unknown if name not in numbers}):
        raise DataError(
            f"the image would move without {itemize(map(repr, found), 8)}, which may hold coordinates; pass "
            f'open(..., roles={{"{found[0]}": ROLE}}) with "boxes" for an array of x, y, width, height, "keypoints" '
            'for one of points, or "other" to keep it as it is; or leave it out with fields'
        )
