"""Recognising fields of coordinates, and transforming them into the pixels of the stored images."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import (
    ORIGINAL_SIZE,
    Array,
    DataError,
    Field,
    Indices,
    UsageError,
    cast,
    coordinate_fields,
    implied_geometry,
    itemize,
    may_be_coordinates,
    metadata_of,
    varies,
    with_metadata,
)
from chunkstore.transforms import GRID_KINDS, FieldSpec, Move, kind_of, move_values
from converters.labels import Naming, Values
from converters.layouts import Samples
from converters.plan import ColumnSource
from converters.targets import box_forms

PROBED_ROWS = 256  # Sampled from arrays, which may be too large to read twice. Labels are checked in full.
PLANAR = 1e-6  # The most that z may add to x or y, in pixels a slice.


class Coordinates:
    def __init__(self, samples: Samples, stored: Mapping[str, Field], cause: str | None) -> None:
        """`stored` has the destination's fields, if any. `cause` is a phrase that says what moves the images."""
        self._samples, self._options, self._stored, self._cause = samples, samples.options, stored, cause
        self._is_fractional = np.array(list(map(samples.targets.is_fractional, samples.files)), bool)
        self._kept = {self._name(key) for key in self._options.source_pixels}
        self._stated: str | None = None  # The field of boxes whose form is known.
        self.names: list[str] = []  # Of the fields that hold coordinates, or look so.

    def _name(self, key: str) -> str:
        return self._options.rename.get(key, key)

    def _is_in_source_pixels(self, name: str) -> bool:
        return name in self._stored and metadata_of(self._stored[name]).frame == "original"

    def recognise(self, columns: Mapping[str, ColumnSource], naming: Naming) -> dict[str, ColumnSource]:
        """Add roles and metadata to coordinate fields. If the images move, refuse those that cannot move too."""
        columns = self._with_boxes(columns, naming)
        columns = {name: replace(each, field=self._mark_field(name, each, columns)) for name, each in columns.items()}
        if unknown := sorted(self._kept - columns.keys()):
            raise UsageError(f"--source-pixels finds no field {unknown[0]!r} among {itemize(map(repr, columns), 20)}")
        fields = {name: column.field for name, column in columns.items()}
        if not self._cause:
            self._options.refuse(["source_pixels"], "applies only where --resize, --orient or --spacing moves images")
        if self._samples.arrays and not self._cause:  # A conversion has checked the boxes that it marked.
            boxes = [name for name, field in fields.items() if field.role == "boxes"]
            self.names = [name for name in boxes if name == self._stated or not metadata_of(fields[name]).per_object]
            return columns
        texts = [name for name, field in fields.items() if isinstance(field.dtype, str) and may_be_coordinates(field)]
        self.names = coordinate_fields(fields, {name: self._probe(columns[name])[1] for name in texts})
        known = [name for name in self.names if _kind(fields[name]) and _has_usual_shape(fields[name])]
        if self._cause and (left := [name for name in self.names if name not in (*self._kept, *known)]):
            advice = "--boxes KEY=xywh, xyxy or cxcywh for boxes in one field or four, or else "
            raise self._refusal(left, "may hold coordinates, in a form that is not known", advice)
        return columns

    def refuse_moving(self, reason: str) -> None:
        if names := [name for name in self.names if name not in self._kept]:
            raise self._refusal(names, reason)

    def _refusal(self, names: list[str], reason: str, advice: str = "") -> DataError:
        flags = " ".join(f"--source-pixels {shlex.quote(name)}" for name in names)
        return DataError(
            f"{self._cause or 'fractions become pixels'}, and {itemize(map(repr, names), 12)} {reason}; "
            f"pass {advice}{flags} to keep the values as they are, or --drop them"
        )

    def _probe(self, column: ColumnSource) -> tuple[Indices, Any]:
        count = len(self._samples)
        probed = count if isinstance(column, Values) else min(count, PROBED_ROWS)
        rows = np.arange(probed) * count // max(1, probed)
        return rows, column.take(rows) if count else []

    def _with_boxes(self, columns: Mapping[str, ColumnSource], naming: Naming) -> dict[str, ColumnSource]:
        fields, keys, spec = {name: column.field for name, column in columns.items()}, list[str](), "xyxy"
        if self._options.boxes:
            given, spec = self._options.boxes
            is_coco = self._samples.categories is not None
            keys = [self._name("boxes" if is_coco and key == "bbox" else key) for key in given]
        elif (self._cause or not self._samples.arrays) and self._name("boxes") not in columns:
            keys = box_forms.corner_columns(fields)
            keys = keys if self._kept.union(self._stored).isdisjoint(keys) else []
        if not keys:
            return dict(columns)
        self._stated, columns = box_forms.as_boxes(columns, keys, spec, naming)
        return columns

    def _mark_field(self, name: str, column: ColumnSource, columns: Mapping[str, ColumnSource]) -> Field:
        field, samples = column.field, self._samples
        if name == self._name("boxes") and field.role == "other" and not samples.arrays:
            field = replace(field, role=None)  # It has some other shape, which nothing can move.
        if not may_be_coordinates(field) or str(field.dtype) == "text":
            return field
        keys = {new: old for old, new in self._options.rename.items()}
        key, stored = keys.get(name, name), self._stored.get(name)
        others = {*columns, *self._options.rename, *self._options.drop}
        if geometry := implied_geometry(key, None if field.dtype == "json" else len(field.shape), others):
            return with_metadata(field, geometry=geometry)
        if stored and _kind(stored) and isinstance(stored.dtype, str) == isinstance(field.dtype, str):
            field = with_metadata(replace(field, role=stored.role), geometry=metadata_of(stored).geometry)
        elif "keypoints" in (name, key) and (self._cause or not samples.arrays) and self._are_keypoints(column):
            field = replace(field, role="keypoints")
        pairs = samples.targets.pairs
        is_paired = field.role == "keypoints" and len(pairs) == 1 and None not in pairs
        return with_metadata(field, pairs=next(iter(pairs))) if is_paired else field

    def _are_keypoints(self, column: ColumnSource) -> bool:
        """Whether these are keypoints in pixels. Outside COCO and YOLO, such shapes may hold x, y, z or fractions."""
        width = column.field.shape[-1] if column.field.shape else None
        if not width or (width != 2 and width % 3):
            return False
        if self._samples.categories is not None:
            return True
        points = _concatenate(self._probe(column)[1], min(width, 3))
        third = points[:, 2:][np.isfinite(points[:, 2:])]
        is_visibility = np.isin(third, (0, 1, 2)).all() or ((third >= 0) & (third <= 1)).all()
        return bool(is_visibility) and not box_forms.are_fractions(points[:, :2])

    def in_pixels(self, columns: Mapping[str, ColumnSource], move: Move, resize: Move) -> dict[str, ColumnSource]:
        """Transform coordinates by `move`, from source to stored images. `resize` is the part due to --resize."""
        moved = dict(columns)
        for name, column in columns.items():
            kind, frame = _kind(column.field), metadata_of(column.field).frame
            if kind in GRID_KINDS:  # They describe the images as --orient and --spacing leave them.
                column = self._move_column(name, column, resize) if self._options.resize else column
            elif kind:
                column = self._from_fractions(name, column, move.old_sizes)
                if kind == "area" and self._is_in_source_pixels(name) and not self._samples.arrays:
                    # The store keeps areas in source pixels, so the new ones stay unscaled too.
                    column = replace(column, field=with_metadata(column.field, frame="original"))
                elif self._cause and name not in self._kept:
                    column = self._move_column(name, column, self._move_for(name, frame, columns, move))
            if name in self._kept:
                field = with_metadata(replace(column.field, role="other"), frame=frame or "original")
                column = replace(column, field=field)
            moved[name] = column
        return moved

    def _from_fractions(self, name: str, column: ColumnSource, sizes: Array) -> ColumnSource:
        """Scale fractional coordinates to pixels, and check that boxes are in the format that is assumed."""
        is_fractional = self._is_fractional
        are_boxes = column.field.role == "boxes" and column.field.shape[-1:] == (4,)
        if are_boxes and not is_fractional.any() and metadata_of(column.field).frame in (None, "stored"):
            rows, values = self._probe(column)
            boxes, rows = _concatenate(values, 4), np.repeat(rows, [np.size(each) // 4 for each in values])
            is_stated = name == self._stated
            if not box_forms.are_fractions(boxes):
                known = ~np.isnan(boxes).all(axis=1) & (sizes[rows] > 1).any(axis=1)  # A bad image has no size.
                box_forms.check_boxes(name, boxes[known], rows[known], sizes[rows[known]], is_stated, self._samples)
            elif is_stated:
                is_fractional = np.ones(len(sizes), bool)
            elif self._cause or not self._samples.arrays:
                raise DataError(
                    f"all of {name!r} lies between 0 and 1, so it holds fractions of the image; say which form they "
                    f"have with --boxes {name}=xywh, xyxy or cxcywh, and they are stored in pixels"
                )
        if not is_fractional.any():
            return column
        return self._move_column(name, column, Move.scaling(np.where(is_fractional[:, None], 1, sizes), sizes))

    def _move_for(self, name: str, frame: str | None, columns: Mapping[str, ColumnSource], move: Move) -> Move:
        if (np.abs(move.matrices[:, :2, 2]) > PLANAR).any():
            raise self._refusal([name], "has only x and y, one of which would become z")
        if frame in (None, "stored"):
            return move
        arrays = self._samples.arrays.fields.values() if self._samples.arrays else ()
        is_regridded = any(metadata_of(array.field).regridded for array in arrays)
        if frame != "original" or is_regridded or ORIGINAL_SIZE not in columns:
            raise self._refusal([name], "is in the pixels of other images than the source holds")
        sizes = np.array(columns[ORIGINAL_SIZE].take(np.arange(len(self._samples)))).reshape(-1, 2)
        return Move.scaling(sizes[:, ::-1], move.new_sizes)

    def _move_column(self, name: str, column: ColumnSource, move: Move) -> ColumnSource:
        field, is_json = with_metadata(column.field, frame=None), isinstance(column.field.dtype, str)
        is_typed = name in {*self._options.dtype, *map(self._name, self._options.dtype)}
        if not is_json and np.dtype(field.dtype).kind != "f" and not is_typed:
            field = replace(field, dtype=np.dtype(np.float64))

        def change(values: Any, rows: Indices) -> Any:
            if not len(rows):
                return values
            try:
                given = values if is_json else [np.asarray(each, float) for each in values]
                moved = move_values(name, field, given, move.take(rows))
                moved = moved if is_json else [_in_dtype(each, np.dtype(field.dtype)) for each in moved]
            except DataError as error:
                if len(rows) > 1:  # To learn which sample is at fault.
                    return [change(values[at : at + 1], rows[at : at + 1])[0] for at in range(len(rows))]
                where = self._samples.files[rows[0]] if self._samples.files else f"sample {rows[0]}"
                reason = error.__cause__ or error  # Without the loader's advice.
                raise self._refusal([name], f"of {where} cannot follow: {reason}") from None
            return moved if is_json or varies(field) else np.array(moved)

        return column.transform(field, change)

    def check_against_store(self, columns: Mapping[str, ColumnSource]) -> None:
        """Raise if new coordinates contradict the store's metadata: its flip pairs, or the pixels they refer to."""
        for name in (name for name in columns if name in self._stored):
            stored = self._stored[name]
            ours, theirs = metadata_of(columns[name].field), metadata_of(stored)
            if None not in (ours.pairs, theirs.pairs) and ours.pairs != theirs.pairs:
                raise DataError(f"a flip swaps other points of {name!r} in the new samples than in the store")
            if ours.frame == "original" and theirs.frame != "original" and _kind(stored):
                raise DataError(
                    f"the store has {name!r} in the pixels of its images, and the new values are in source pixels; "
                    "leave out --source-pixels, or convert their source anew with --resize"
                )
        moved = [name for name, each in columns.items() if _kind(each.field) and not metadata_of(each.field).frame]
        stale = list(filter(self._is_in_source_pixels, moved))
        if stale and (self._cause or ORIGINAL_SIZE in columns):
            flags = " ".join(f"--source-pixels {shlex.quote(name)}" for name in stale)
            raise DataError(
                f"the store has {itemize(map(repr, stale))} in source pixels, and the new values would be in those of "
                "its images; convert it anew with `chunkstore convert STORE NEW --resize SIZE` at the size that it "
                f"has, or pass {flags}"
            )

    def with_empty_polygons(self, columns: Mapping[str, ColumnSource]) -> dict[str, ColumnSource]:
        """Add empty polygons if the store has a field of them, and the appended YOLO files hold only boxes."""
        name, objects = self._name("segmentation"), self._samples.objects
        if name in columns or name not in self._stored or not self._is_fractional.any():
            return dict(columns)
        return {**columns, name: Values(self._stored[name], [[[] for _ in group] for group in objects])}


def _kind(field: Field) -> str | None:
    return kind_of(FieldSpec.of_field(field))


def _has_usual_shape(field: Field) -> bool:
    return field.role != "boxes" or field.shape[-1:] in ((4,), (None,))


def _concatenate(values: Iterable[Any], width: int) -> Array:
    return np.concatenate([np.empty((0, width)), *(np.reshape(each, (-1, width)) for each in values)])


def _in_dtype(values: Array, dtype: np.dtype[Any]) -> Array:
    return cast(values if dtype.kind == "f" else np.rint(values), dtype, round_floats=True)
