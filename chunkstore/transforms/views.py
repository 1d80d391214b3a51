"""Several random versions of each sample."""

import copy
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.core import IMAGE_ROLES, DataError, UsageError, itemize, shape_text
from chunkstore.pixels import LazyImages, PixelPlan, allocate
from chunkstore.transforms.arguments import parse_count
from chunkstore.transforms.cast import Cast
from chunkstore.transforms.engine.batch import Batch, check_shared, has_views
from chunkstore.transforms.engine.pipeline import BuiltIn, FieldType, Pipeline, Step, list_transforms, steps_of
from chunkstore.transforms.engine.sample import Transform

NamedViews = Mapping[str, Sequence[Iterable[Transform] | Transform]]


class Views(BuiltIn):
    """Make several random versions of each sample, on a new first axis.

    Later transforms act on each view. Images, masks, boxes and new fields
    gain the axis; labels do not.

    Args:
        count: How many views. Or a map from names to lists that have, for
            each view, a transform or a list of them. The views of a name
            have one size, and come as fields such as `image.global`. All
            are made from one reading of the sample.
        transforms: With a count, these run once for each view.

    >>> from chunkstore.transforms import RandomCrop, Views
    >>> sample = {"image": np.zeros((8, 8, 3))}
    >>> Views(2, [RandomCrop(4)])(sample, rng)["image"].shape
    (2, 4, 4, 3)
    >>> views = Views({"whole": [[]], "small": [RandomCrop(2)] * 5})
    >>> views(sample, rng)["image.small"].shape
    (5, 2, 2, 3)
    """

    def __init__(self, count: int | NamedViews, transforms: Iterable[Transform] | None = None) -> None:
        self._count: Any = count
        self._transforms = () if transforms is None else list_transforms(transforms)
        self.__branches: dict[str, list[Pipeline]] = {}
        if isinstance(count, Mapping):
            are_sound = [
                isinstance(name, str) and isinstance(each, list | tuple) and each for name, each in count.items()
            ]
            if transforms is not None or not (are_sound and all(are_sound)):
                raise UsageError(
                    'named views are given alone, as in Views({"global": [first, second], "local": [small] * 8})'
                )
            self._count = {name: list(map(list_transforms, views)) for name, views in count.items()}
            self._absorb([])
        elif transforms is None:
            raise UsageError("a count comes with transforms, as in Views(2, [RandomCrop(32)])")
        else:
            self._view_count = parse_count("count", count, 1)
        self._steps()

    def _steps(self) -> list[Step]:
        return [self, *(step for each in self._transforms for step in steps_of(each))]

    def _absorb(self, later: Sequence[Step]) -> list[Step] | None:
        """Neighbouring views with the same transforms are made together, and then go through the later steps."""
        if self._view_count:
            return None
        # A Cast that names a field of the result, such as `image.global`, comes after the views are joined.
        suffixes = tuple(f".{name}" for name in self._count)
        shared = [*itertools.takewhile(lambda step: not _casts_field(step, suffixes), later)]
        bound = copy.copy(self)
        bound.__branches = {
            name: [Pipeline((), [*Views(count, own)._steps(), *shared]) for own, count in _group_alike(views)]
            for name, views in self._count.items()
        }
        # `_keep` is a plain function, so the loader knows that users' code follows and may run it in a process.
        has_functions = any(each.has_functions for each in itertools.chain(*bound.__branches.values()))
        return [*([_keep] if has_functions else []), bound, *later[len(shared) :]]

    def _accept(self, name: str, field: FieldType) -> FieldType:
        for pipeline in itertools.chain(*self.__branches.values()):
            pipeline.accept(name, field)
        return field

    def _add_to(self, batch: Batch) -> None:
        if self._view_count:
            batch.repeat(self._view_count)
            return
        _read_once(batch)
        stored, columns, specs = list(batch.specs), dict[str, Any](), {}
        for view, pipelines in self.__branches.items():
            groups = []
            for pipeline in pipelines:
                groups += pipeline.run(batch)
                batch.turn = groups[-1].turn
            if odd := {name for group in groups for name in group.specs.keys() ^ groups[0].specs.keys()}:
                raise DataError(
                    f"only some of the views {view!r} have field {min(odd)!r}; crop in all of them, or in none"
                )
            for name, spec in groups[0].specs.items():
                if not has_views(name, spec, stored):
                    columns[name], specs[name] = columns.get(name, groups[0].columns[name]), spec
                    for group in groups:
                        check_shared(name, columns[name], group.columns[name])
                    continue
                stem = name.removesuffix(".visible")
                own = f"{stem}.{view}{name[len(stem) :]}"
                columns[own] = _join_views(own, [group.columns[name] for group in groups], spec.shape is None)
                specs[own] = spec._replace(shape=spec.shape and (len(columns[own][0]), *spec.shape[1:]))
        batch.columns, batch.specs = columns, specs


def _group_alike(views: Sequence[tuple[Transform, ...]]) -> Iterator[tuple[tuple[Transform, ...], int]]:
    """Each run of equal views, and its length. Built-ins are compared by their arguments, and functions by identity."""

    def key(transforms: tuple[Transform, ...]) -> list[object]:
        with np.printoptions(floatmode="unique", threshold=sys.maxsize):  # A user's options may round or abridge.
            return [each if Pipeline([each]).has_functions else repr(each) for each in transforms]

    for _, (first, *others) in itertools.groupby(views, key):
        yield first, 1 + len(others)


def _casts_field(transform: object, suffixes: tuple[str, ...]) -> bool:
    return isinstance(transform, Cast) and any(name.endswith(suffixes) for name in transform._dtypes)


def _keep(sample: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    return sample


def _read_once(batch: Batch) -> None:
    """Decodes a JPEG once for all its views. Of a tiled image, each view reads just its own region."""
    for name, spec in batch.specs.items():
        column = batch.columns[name]
        column = column.source if isinstance(column, PixelPlan) and column.is_empty else column
        if not (isinstance(column, LazyImages) and all(source.is_tiled for source in column.sources)):
            column = batch.materialize(name)
            column = PixelPlan.of(column, "").source if spec.role in IMAGE_ROLES and spec.shape else column
        batch.columns[name] = column


def _join_views(name: str, columns: list[Any], are_lists: bool) -> Any:
    """Joins columns that each hold some of the views of every sample."""
    if len(columns) == 1:
        return columns[0]
    if are_lists:
        return [[*itertools.chain(*parts)] for parts in zip(*columns, strict=True)]
    for parts in zip(*columns, strict=True):
        if len(kinds := {f"{shape_text(part.shape[1:])} {part.dtype}" for part in parts}) > 1:
            raise DataError(
                f"the views of field {name!r} are {itemize(sorted(kinds))}; give each kind a name of its own, "
                "or put the steps of one view in a list"
            )
    if all(isinstance(column, np.ndarray) for column in columns):
        rows, _, *shape = columns[0].shape
        joined = allocate((rows, sum(column.shape[1] for column in columns), *shape), columns[0].dtype)
        return np.concatenate(columns, axis=1, out=joined)
    return list(map(np.concatenate, zip(*columns, strict=True)))
