"""Choosing which fields or arrays of a described store to read."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from chunkstore.core import DataError, UsageError
from chunkstore.datasets import ROOT_ARRAY_NAME, no_such_field, open_table
from chunkstore.inspection.description import describe
from chunkstore.inspection.duplicates import Duplicates
from chunkstore.inspection.statistics import statistics
from chunkstore.io import Address


def _readable_arrays(description: dict[str, Any]) -> dict[str, Any]:
    return {path: array for path, array in description["arrays"].items() if array["readable"]}


def _has_ome_fields(description: dict[str, Any]) -> bool:
    return "ome" in description and bool(description["fields"])


def _foreign_choice(description: dict[str, Any], field: str | None) -> tuple[str, dict[str, str]]:
    """The array to show, by default the largest stack of images, and the others that have its length."""
    arrays = _readable_arrays(description)
    if field is not None:
        path = "/" + field.strip("/")
    elif arrays:
        path = max(
            arrays,
            key=lambda each: (
                len(arrays[each]["shape"]) > 2,
                "mask" not in each.lower(),
                math.prod(arrays[each]["shape"]),
            ),
        )
    else:
        raise DataError(f"{description['path']} holds no array that can be shown")
    name, length = path.strip("/") or ROOT_ARRAY_NAME, arrays[path]["shape"][0] if path in arrays else None
    alike = [each for each, array in arrays.items() if array["shape"][0] == length and each != path]
    return name, {name: path} | {each.strip("/"): each for each in alike[:16]}


def add_statistics(store: str, description: dict[str, Any], show_progress: Callable[[int], Any]) -> None:
    """`show_progress` takes a total, and gives a context whose value is called with each step's count."""
    if "arrays" not in description or _has_ome_fields(description):
        table = open_table(Address.of(store), None)[0]
        duplicates = Duplicates(table)
        with show_progress(table.length * len(table.columns)) as advance:
            for name, found in statistics(table, advance, duplicates.see).items():
                description["fields"][name]["stats"] = found
        description["duplicates"] = duplicates.summary()
    if "arrays" not in description:
        return
    arrays = _readable_arrays(description)
    paths = {name: field["path"] for name, field in description["fields"].items() if field["path"] in arrays}
    samples = Duplicates(open_table(Address.of(store), paths)[0]) if paths and "ome" not in description else None
    names = {path: name for name, path in paths.items()}

    def see(path: str, run: range, values: Any) -> None:
        if samples and path in names:
            samples.see(names[path], run, values)

    with show_progress(sum(array["shape"][0] for array in arrays.values())) as advance:
        for path, array in arrays.items():
            for found in statistics(open_table(Address.of(store), [path])[0], advance, see).values():
                array["stats"] = found
    if samples:
        description["duplicates"] = samples.summary()
    for field in description["fields"].values():
        if "ome" not in description and "stats" in description["arrays"][field["path"]]:
            field["stats"] = description["arrays"][field["path"]]["stats"]


def write_preview(store: str, field: str | None, out: Path) -> str:
    """Returns the field that is shown, which by default is the likeliest."""
    from chunkstore.inspection.preview import draw_grid  # Here, so that the other commands start without Pillow.

    description = describe(store)
    if "arrays" in description and not (_has_ome_fields(description) and field in (None, *description["fields"])):
        name, fields = _foreign_choice(description, field)
        table = open_table(Address.of(store), fields)[0]
    else:
        table = open_table(Address.of(store), None)[0]
        ranked = sorted(table.fields.items(), key=lambda item: (item[1].role != "image", -len(item[1].shape)))
        name = ranked[0][0] if field is None else field
        if name not in table.fields:
            raise no_such_field(name, table.name, table.fields)
    if not table.fields[name].shape:
        raise (DataError if field is None else UsageError)(f"field {name!r} of {table.name} is not a picture")
    draw_grid(table, name).save(out)
    return name
