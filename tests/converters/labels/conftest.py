from functools import partial

import pytest
from samples import save_images, save_json

import chunkstore
from converters import convert
from converters.options import Options
from converters.report import Report
from converters.run import dry_run


def plain(values):
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]


def plan_labels(source, **options):
    plan = dry_run([source], None, Options(**options), Report())
    return {name: (plan.fields[name], plain(column.values)) for name, column in plan.columns.items()}


def store_labels(path, source, **options):
    convert(source, path, **{"overwrite": "append" not in options} | options)
    with chunkstore.open(path) as dataset:
        names = [name for name, field in dataset.fields.items() if field.role != "image"]
        return {name: (dataset.fields[name], plain(dataset.column(name))) for name in names}


def label_images(run, source, labels, **options):
    is_table = isinstance(labels, str | bytes)
    if not (source / "0.png").exists():
        save_images(source, ["0.png"])
    for number in range(4 if is_table else len(labels)):
        if not (source / f"{number}.png").exists():
            (source / f"{number}.png").hardlink_to(source / "0.png")
    path = source.with_name("labels.csv" if is_table else "labels.json")
    if is_table:
        path.write_bytes(labels if isinstance(labels, bytes) else labels.encode())
    else:
        save_json(path, [{"file": f"{number}.png", **record} for number, record in enumerate(labels)])
    return {name: each for name, each in run(source, labels=path, **options).items() if name != "path"}


@pytest.fixture
def stored(source, store_path):
    """Converts records, or the text of a table, and gives the label fields with their values."""
    return partial(label_images, partial(store_labels, store_path), source)


@pytest.fixture
def planned(source):
    """As `stored`, from a dry run. Writing and opening a store would take most of a test's time."""
    return partial(label_images, plan_labels, source)


@pytest.fixture
def labels_in(source):
    """Gives the values of each label field, and the paths, from a dry run of the source as it is."""
    return lambda **options: {name: values for name, (_, values) in plan_labels(source, **options).items()}
