"""Boxes, keypoints and outlines: bringing them into the stored pixels, and recording which pixels they are in."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import (
    PICTURE_ROLES,
    Array,
    DataError,
    Field,
    Indices,
    UsageError,
    listing,
    resized_size,
    scaled_boxes,
    traits_of,
    varies,
    with_traits,
)
from converters.labels import CLASS_KEYS, Values, cast_values
from converters.layouts import Samples
from converters.plan import Feed
from converters.targets.outlines import scaled_outlines


class Coordinates:
    def __init__(self, samples: Samples, stored: Mapping[str, Field]) -> None:
        self._samples, self._options, self._stored = samples, samples.options, stored
        self._is_fractional = np.array(list(map(samples.targets.is_fractional, samples.files)), bool)
        self._outlines, self._points = (self._options.rename.get(key, key) for key in ("segmentation", "keypoints"))

    @property
    def need_sizes(self) -> bool:
        return bool(self._options.resize or self._is_fractional.any())

    def _kind(self, name: str, field: Field) -> str | None:
        if field.role in ("boxes", "keypoints"):
            return field.role
        if str(field.dtype) == "json":
            return "outlines" if name == self._outlines or traits_of(field).frame else None
        width = field.shape[-1] if field.shape else None
        is_points = name == self._points and field.role is None and field.classes is None and field.dtype != bool
        return "keypoints" if is_points and width and (width == 2 or width % 3 == 0) else None

    def _follows(self, name: str, field: Field) -> bool:
        """Whether --resize scales it. COCO's points and outlines wait for --resize-labels, in a store as in a file."""
        kind, traits = self._kind(name, field), traits_of(field)
        is_declared = field.role == "keypoints" and not traits.per_object
        is_asked = self._options.resize_labels or self._is_fractional.any() or traits.frame == "stored"
        return kind == "boxes" or (kind is not None and bool(is_declared or is_asked))

    def in_pixels(self, feeds: Mapping[str, Feed], sizes: Indices) -> dict[str, Feed]:
        """`sizes` has the height and width of each sample's first image, before any resizing."""
        target, placed = self._options.resize, dict(feeds)
        new = np.array([resized_size(height, width, target) for height, width in sizes.tolist()]) if target else sizes
        old = np.where(self._is_fractional[:, None], 1, sizes) if self._is_fractional.any() else sizes
        for name, feed in feeds.items():
            if self._follows(name, feed.field):
                is_behind = self._samples.arrays and "original_size" in feeds and _is_behind(feed.field)
                frames = np.array(feeds["original_size"].take(np.arange(len(old)))) if is_behind else old
                placed[name] = self._scaled(name, feed, frames.reshape(-1, 2), new)
        if target:
            self._tell_of_the_rest({name: feed.field for name, feed in feeds.items()})
        return placed

    def _scaled(self, name: str, feed: Feed, old: Indices, new: Indices) -> Feed:
        field, kind, options = feed.field, self._kind(name, feed.field), self._options
        is_typed = name in {*options.dtype, *(options.rename.get(key) for key in options.dtype)}
        if not isinstance(field.dtype, str) and field.dtype.kind != "f" and not is_typed:
            field = replace(field, dtype=np.dtype(np.float64))
        scale = _SCALES[kind or ""]

        def one(value: Any, row: int) -> Any:
            try:
                return scale(value, old[row], new[row])
            except DataError as error:
                where = self._samples.files[row] if self._samples.files else f"sample {row}"
                raise DataError(f"field {name!r} of {where} cannot be resized: {error}") from None

        def change(values: Any, rows: Indices) -> Any:
            if isinstance(field.dtype, str):
                return list(map(one, values, rows.tolist()))
            scaled = list(map(one, cast_values(values, field.dtype), rows.tolist()))
            return scaled if varies(field) else np.array(scaled)

        return feed.changed(field, change)

    def _tell_of_the_rest(self, fields: Mapping[str, Field]) -> None:
        options = self._options
        scaled = [name for name, field in fields.items() if self._follows(name, field)]
        if options.resize_labels and not scaled:
            raise UsageError("--resize-labels finds no boxes, keypoints or segmentation")
        plain = {"original_size", *(options.rename.get(key, key) for key in self._samples.targets.plain)}
        rest = [
            name
            for name, field in fields.items()
            if field.role not in PICTURE_ROLES and field.classes is None and str(field.dtype) not in ("text", "bool")
            if name not in scaled and name not in plain and not traits_of(field).geometry
            if field.shape or name.lower() not in CLASS_KEYS
        ]
        if rest:
            changed = ["boxes", *(name for name in scaled if fields[name].role != "boxes")]
            waiting = [repr(name) for name in rest if self._kind(name, fields[name])]
            self._samples.report.note(
                f"--resize changes no label but {listing(changed)}; any coordinates in "
                f"{listing(map(repr, rest))} stay in source pixels"
                + f"; --resize-labels scales {listing(waiting)}"
                * bool(waiting)
            )

    def appended(self, feeds: Mapping[str, Feed]) -> dict[str, Feed]:
        """The store's traits will hold for the new samples too, so they must be true of them."""
        for name in (name for name in feeds if name in self._stored):
            self._check_append(name, self._recorded(name, feeds[name].field), self._stored[name])
        # YOLO's files show polygons only by having some, so those that are appended may well have none.
        name, objects = self._outlines, self._samples.objects
        if name in feeds or name not in self._stored or not self._is_fractional.any():
            return dict(feeds)
        return {**feeds, name: Values(self._stored[name], [[[] for _ in group] for group in objects])}

    def recorded(self, fields: Mapping[str, Field]) -> dict[str, Field]:
        """With the roles and traits that tell the transforms what the fields hold."""
        return {name: field if self._stored else self._recorded(name, field) for name, field in fields.items()}

    def _recorded(self, name: str, field: Field) -> Field:
        kind, is_resized, pairs = self._kind(name, field), bool(self._options.resize), self._samples.targets.pairs
        if kind not in ("keypoints", "outlines"):
            return field
        if len(pairs) == 1 and kind == "keypoints" and None not in pairs:
            field = with_traits(field, pairs=next(iter(pairs)))
        if is_resized and not self._follows(name, field):
            role = None if kind == "keypoints" else field.role
            return with_traits(replace(field, role=role), frame="original")
        if is_resized or self._is_fractional.any():
            field = with_traits(field, frame="stored")
        elif self._samples.categories is None:
            return field
        return replace(field, role="keypoints") if kind == "keypoints" else field

    def _check_append(self, name: str, new: Field, stored: Field) -> None:
        ours, theirs = traits_of(new), traits_of(stored)
        if None not in (ours.pairs, theirs.pairs) and ours.pairs != theirs.pairs:
            raise DataError(f"a flip swaps other points of {name!r} in the new samples than in the store")
        if not self._options.resize or not ours.frame:
            return
        was_behind = theirs.frame == "original" or ("original_size" in self._stored and _is_behind(stored))
        if was_behind and ours.frame == "stored":
            raise DataError(f"the store has {name!r} in source pixels, so an append cannot --resize-labels")
        if ours.frame == "original" and (theirs.frame == "stored" or stored.role == "keypoints"):
            raise DataError(f"the store has {name!r} in the pixels of its images; pass --resize-labels")


def _is_behind(field: Field) -> bool:
    """In a store of resized images, whether a field of coordinates is still in source pixels."""
    return field.role not in ("boxes", "keypoints") and traits_of(field).frame != "stored"


def _scaled_points(points: Array, old: Indices, new: Indices) -> Array:
    width = 2 if points.shape[-1] == 2 else 3
    scaled = (points.reshape(-1, width) * [*(new / old)[::-1], 1][:width]).reshape(points.shape)
    return np.asarray(scaled if points.dtype.kind == "f" else np.rint(scaled)).astype(points.dtype)


_SCALES: dict[str, Callable[[Any, Indices, Indices], Any]] = {
    "boxes": lambda boxes, old, new: scaled_boxes(boxes, old.tolist(), new.tolist()),
    "keypoints": _scaled_points,
    "outlines": lambda outlines, old, new: scaled_outlines(outlines, (new / old)[::-1], new),
}
