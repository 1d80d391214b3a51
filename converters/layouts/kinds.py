"""The table of layouts."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from chunkstore.core import UsageError, listing
from converters.inputs import Input
from converters.layouts import idx, images, other_splits, scans, splits, store
from converters.layouts.containers import npz, parquet, webdataset
from converters.layouts.objects import sisters, voc, yolo
from converters.layouts.samples import Samples
from converters.options import Options
from converters.report import Report


class Layout(NamedTuple):
    suits: Callable[[Input, Options], bool]
    add: Callable[[Sequence[Input], Samples], None]  # Takes together the neighbouring inputs that it suits.
    gives_arrays: bool = False


# The first that suits an input reads it.
LAYOUTS: tuple[Layout, ...] = (
    Layout(webdataset.suits, webdataset.add),
    Layout(parquet.suits, parquet.add),
    Layout(npz.suits_as_files, npz.add_as_files),
    Layout(npz.suits, npz.add, gives_arrays=True),
    Layout(yolo.suits, yolo.add),
    Layout(voc.suits, voc.add),
    Layout(sisters.suits, sisters.add),
    Layout(splits.suits, lambda inputs, into: splits.add(inputs, into, _add_within_splits)),
    Layout(images.suits, images.add),
    Layout(scans.suits_alone, scans.add_alone),
    Layout(idx.suits, idx.add, gives_arrays=True),
    Layout(store.suits, store.add, gives_arrays=True),
)


def _add_any(inputs: Sequence[Input], into: Samples) -> None:
    _add([(next(layout for layout in LAYOUTS if layout.suits(each, into.options)), each) for each in inputs], into)


def _add_within_splits(inputs: Sequence[Input], into: Samples) -> None:
    inner = [layout for layout in LAYOUTS if layout.suits is not splits.suits]
    _add([(next(layout for layout in inner if layout.suits(each, into.options)), each) for each in inputs], into)


def _add(chosen: Sequence[tuple[Layout, Input]], into: Samples) -> None:
    for layout, group in itertools.groupby(chosen, key=lambda pair: pair[0]):
        layout.add([each for _, each in group], into)


def list_samples(inputs: Sequence[Input], options: Options, report: Report) -> Samples:
    chosen = [(next(layout for layout in LAYOUTS if layout.suits(each, options)), each) for each in inputs]
    if lone := next((each for layout, each in chosen if layout.gives_arrays), None):
        if len(inputs) > 1:
            raise UsageError(
                f"{lone.name} is not a folder of images, so it must be the only SOURCE; add others with --append"
            )
        options.refuse(["scheduler", "executor"], "applies to folders of images")
    samples = Samples(options, report)
    _add(chosen, samples)
    if len({layout for layout, _ in chosen}) > 1:
        first = list(samples.roles)[:1]
        if odd := next((f for f in samples.files if set(samples.sets.get(f, first)) != samples.roles.keys()), None):
            raise UsageError(f"{odd} does not have the pictures {listing(samples.roles)}; convert each SOURCE alone")
        if samples.categories and any(layout.add is voc.add for layout, _ in chosen):
            raise UsageError("Pascal VOC has no ids for its classes, as another SOURCE has; add it with --append")
    if len(inputs) > 1:
        splits.name_by_sources(samples)
    other_splits.find_training_labels(samples)
    other_splits.add_sibling_classes(inputs, samples, _add_any)
    return splits.narrowed(samples, listing(each.name for each in inputs))
