"""Mixing each sample of a batch with the one before it, and their labels likewise."""

import math

import numpy as np

from chunkstore.core import IMAGE_ROLES, Array, DataError, UsageError, itemize, shape_text
from chunkstore.pixels import Painter
from chunkstore.transforms.arguments import LEAST_POSITIVE, parse_count, parse_number
from chunkstore.transforms.engine.annotations import GRID_KINDS, kind_of
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn, FieldType
from chunkstore.transforms.engine.sample import FieldSpec, is_bfloat16
from chunkstore.transforms.engine.spatial import find_image_axes

MAX_CLASSES = 2**24  # A limit, since each sample gets a float for every class.


class Mixing(BuiltIn):
    _mixes = _can_skip_rows = True

    def __init__(self, alpha: float = 1.0, num_classes: int | None = None) -> None:
        self._alpha = parse_number("alpha", alpha, LEAST_POSITIVE)
        self._num_classes = None if num_classes is None else parse_count("num_classes", num_classes, 1, MAX_CLASSES)

    def _mix(self, images: Array, spec: FieldSpec, weight: float, centre: Array) -> float:
        """Mixes the images in place, and returns the share of itself that each has kept."""
        raise NotImplementedError

    def _accept(self, name: str, field: FieldType) -> FieldType:
        spec, own = field.spec, type(self).__name__
        if spec.role != "image" and (spec.role in IMAGE_ROLES or kind_of(spec) not in (None, *GRID_KINDS)):
            raise DataError(f"{own} mixes images and labels, and cannot mix field {name!r}; leave it out with fields")
        if spec.role == "image" and field.dtype.kind not in "iuf" and not is_bfloat16(field.dtype):
            raise DataError(f"field {name!r} is {field.dtype}, which {own} cannot mix; Cast it to floats first")
        if name == "label" and spec.shape == () and field.dtype.kind != "f":
            self._count_classes(name, spec)
        return field

    def _count_classes(self, name: str, spec: FieldSpec) -> int:
        if not (count := self._num_classes or spec.class_count):
            raise UsageError(f"field {name!r} names no classes, so {type(self).__name__} needs num_classes")
        return count

    def _make_soft_labels(self, batch: Batch, name: str) -> Array:
        """The labels as floats to mix. Class indices become one-hot, and anything else keeps its values."""
        values, spec = batch.materialize(name), batch.specs[name]
        if len(set(map(np.shape, values))) > 1 or (labels := np.asarray(values)).dtype.kind not in "biuf":
            raise DataError(f"field {name!r} does not hold a class index, or as many numbers in each sample")
        if labels.ndim > 1 or (labels.dtype.kind == "f" and not (spec.is_class_index or self._num_classes)):
            return labels if labels.dtype.kind == "f" else labels.astype(np.float32)
        count = self._count_classes(name, spec)
        if (is_odd := ~np.isin(labels, np.arange(count))).any():
            raise DataError(
                f"field {name!r} is {labels[is_odd][0]} in sample {batch.numbers[is_odd][0]}, and there are {count} "
                "classes; leave unlabelled samples out with subset, or give num_classes"
            )
        return np.asarray(labels[:, None] == np.arange(count), np.float32)

    def _add_to(self, batch: Batch) -> None:
        specs = batch.specs
        labels = ["label"] if "label" in specs else [name for name, spec in specs.items() if spec.is_class_index]
        if len(labels) != 1:
            raise DataError(
                f'none of {itemize(map(repr, specs), 12)} is the one label; name it with fields={{"label": NAME, ...}}'
            )
        batch.make_arrays(IMAGE_ROLES)
        for name in find_image_axes(specs):
            batch.columns[name] = _stack(name, batch.materialize(name))
        for name, spec in specs.items():
            self._accept(name, FieldType(getattr(batch.columns[name], "dtype", np.dtype(float)), spec))
        shares, rng = self._make_soft_labels(batch, labels[0]), np.random.default_rng(int(batch.draw(1)[0, 0] * 2**53))
        if batch.choose().all():
            weight, centre = rng.beta(self._alpha, self._alpha), rng.random(2)
            kept, *_ = [self._mix(batch.columns[name], specs[name], weight, centre) for name in find_image_axes(specs)]
            shares = kept * shares + (1 - kept) * np.roll(shares, 1, axis=0)
        batch.columns[labels[0]], specs[labels[0]] = shares, FieldSpec(shares.shape[1:], "other")


def _stack(name: str, images: Array | list[Array]) -> Array:
    if isinstance(images, list) and len(shapes := set(map(np.shape, images))) > 1:
        found = itemize(map(shape_text, sorted(shapes)))
        raise DataError(f"field {name!r} has several sizes, {found}; put a crop or Resize((height, width)) first")
    return np.require(images, requirements=["C_CONTIGUOUS", "WRITEABLE"])


class MixUp(Mixing):
    """Blend each image of a batch with the one before it.

    One weight is drawn for the batch. `label` becomes float32 shares of the
    classes. It needs a `Loader`, and usually comes after `Normalize`.

    Args:
        alpha: The parameter of the weight's beta distribution.
        num_classes: By default, as many as the field names.

    >>> from chunkstore.transforms import MixUp
    >>> options = {"fields": ["image", "label"], "transforms": [MixUp(0.2)]}
    >>> next(iter(chunkstore.Loader("cells.h5", **options)))["label"].ndim
    2
    """

    def _mix(self, images: Array, spec: FieldSpec, weight: float, centre: Array) -> float:
        values = images.astype(np.float32) if is_bfloat16(images.dtype) else images
        Painter(values.dtype, "?", nodata=spec.nodata).mix(values, weight)
        if values is not images:
            images[...] = values
        return weight


class CutMix(Mixing):
    """Paste a rectangle into each image of a batch from the one before it.

    One rectangle is drawn for the batch. `label` becomes float32 shares of
    the classes, by area. It needs a `Loader`.

    Args:
        alpha: The parameter of the area's beta distribution.
        num_classes: By default, as many as the field names.

    >>> from chunkstore.transforms import CutMix
    >>> options = {"fields": ["image", "label"], "transforms": [CutMix()]}
    >>> next(iter(chunkstore.Loader("cells.h5", **options)))["label"].ndim
    2
    """

    def _mix(self, images: Array, spec: FieldSpec, weight: float, centre: Array) -> float:
        box = [slice(None)] * images.ndim
        for axis, share in zip("YX", centre, strict=True):
            length = images.shape[at := 1 + (spec.axes or "").index(axis)]
            middle, half = int(share * length), int(math.sqrt(1 - weight) / 2 * length)
            box[at] = slice(max(0, middle - half), middle + half)
        pasted = images[tuple(box)]
        last = pasted[-1].copy()
        for row in range(len(images) - 1, 0, -1):  # Backwards, so that no copy of them all is needed.
            pasted[row] = pasted[row - 1]
        pasted[0] = last
        return 1 - pasted.size / images.size
