"""Reading a label file against the paths of a store."""

import errno
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np

from chunkstore.core import DataError, Field, listing
from chunkstore.writing import Updater
from converters.inputs import Entry, Tree, local
from converters.labels import OTHER_LABELS_ADVICE, BadLabelsError, LabelTyper, Matcher, Naming, Values
from converters.layouts import Samples, add_labelled
from converters.options import Options
from converters.report import Report
from converters.targets import Coordinates, ragged_labels, split_labels
from converters.updating.merging import merged


class _StoredPaths(Tree):
    """Files that are known by name alone."""

    def __init__(self, store: str, paths: list[str]) -> None:
        super().__init__(Path(store))
        self._paths = paths

    def walk(self) -> list[str]:
        return self._paths

    def find(self, name: str) -> None:
        return None

    def open(self, name: str) -> IO[bytes]:
        raise OSError(errno.ENOENT, "only its name is in the store")

    def stat(self, name: str) -> tuple[int, int]:
        raise OSError(errno.ENOENT, "only its name is in the store")


class _Rows(Samples):
    def reject(self, path: str, reason: str, where: object) -> None:
        raise DataError(f"{where}: {reason}; nothing was changed")


def join(
    store: str, options: Options, may_replace: bool, report: Report
) -> tuple[int, Mapping[str, Field], dict[str, Field]]:
    """Gives how many samples the file names, the fields as they were, and those that were written."""
    with Updater(store) as updater:
        stored = updater.existing_fields
        if "path" not in stored or stored["path"].dtype != "text" or not updater.count:
            raise DataError(
                f"{store} has no paths to join labels on; give a value for each sample to chunkstore.update in Python"
            )
        tree = _StoredPaths(store, updater.column("path"))
        samples = _listed(tree, options, report)
        labels = _typed(samples, stored)
        if "path" in labels:
            raise DataError(
                f"{options.labels} is joined on another key than its 'path', and an update changes no path; "
                "pass --drop path"
            )
        updater.check_names(labels, may_replace)
        _check_frame(samples, labels, stored)
        row_of = {path: row for row, path in enumerate(tree.names)}
        paths = [file.name for file in samples.files]
        rows = np.array([row_of[path] for path in paths], np.int64)
        dtypes = {options.rename.get(key, key): dtype for key, dtype in options.dtype.items()}
        columns = merged(labels, rows, paths, updater, report, dtypes)
        updater.write(columns)
    return len(paths), stored, {name: field for name, (field, _) in columns.items()}


def _listed(tree: Tree, options: Options, report: Report) -> Samples:
    if (file := local(options.labels or "")) is None:
        raise DataError(f"--labels {options.labels} does not exist")
    samples = _Rows(options, report)
    try:
        add_labelled(file, Matcher([Entry(tree, name) for name in tree.names]), samples)
    except DataError as error:
        raise DataError(str(error).replace(OTHER_LABELS_ADVICE, "nothing was changed")) from None
    return samples


def _typed(samples: Samples, stored: Mapping[str, Field]) -> dict[str, Values]:
    options, naming = samples.options, Naming(samples.options)
    split_labels(samples)
    typer = LabelTyper(options, naming, stored, samples.report, samples.classes, [])
    try:
        typed = typer.typed(samples.records, samples.objects, samples.categories, samples.targets.fields)
    except BadLabelsError as error:
        samples.leave_out(error.args[0])
        raise
    naming.check_all_used()
    if not typed:
        raise DataError(f"{options.labels} names images, and gives them no labels")
    labels = {name: each for name, each in ragged_labels(typed, options).items() if isinstance(each, Values)}
    fields = Coordinates(samples, {}).recorded({name: each.field for name, each in labels.items()})
    return {name: Values(fields[name], each.values) for name, each in labels.items()}


def _check_frame(samples: Samples, labels: Mapping[str, Values], stored: Mapping[str, Field]) -> None:
    """A conversion scales coordinates as it resizes, and an update cannot tell which pixels they were drawn on."""
    fields = {name: stored.get(name, each.field) for name, each in labels.items()}
    placed = listing(repr(name) for name, field in fields.items() if field.role in ("boxes", "keypoints"))
    if not placed or "original_size" not in stored:
        return
    if samples.categories is not None:
        raise DataError(
            f"the store's images were resized, and {samples.options.labels} has {placed} in source pixels; "
            "convert the images again with it, or --drop those"
        )
    samples.report.note(f"the store's images were resized, and {placed} are taken to be in the stored pixels")
