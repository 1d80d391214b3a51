"""Choosing which fields or arrays of a described store to read."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from chunkstore.core import DataError, UsageError
from chunkstore.datasets import ROOT_ARRAY_NAME, Stored, no_such_field, open_table
from chunkstore.inspection.description import describe
from chunkstore.inspection.duplicates import Duplicates
from chunkstore.inspection.statistics import compute_statistics
from chunkstore.io import Address


def _list_readable(description: dict[str, Any]) -> dict[str, Any]:
    return {path: array for path, array in description.get("arrays", {}).items() if array["readable"]}


def _has_ome_fields(description: dict[str, Any]) -> bool:
    return "ome" in description and bool(description["fields"])


def _choose_array(description: dict[str, Any], field: str | None) -> tuple[str, dict[str, str]]:
    """The array to show, by default the largest stack of images, and the others that have its length."""
    arrays = _list_readable(description)
    if field is not None:
        path = "/" + field.strip("/")
    elif arrays:
        shapes = {key: array["shape"] for key, array in arrays.items()}
        path = max(shapes, key=lambda key: (len(shapes[key]) > 2, "mask" not in key.lower(), math.prod(shapes[key])))
    else:
        raise DataError(f"{description['path']} holds no array that can be shown")
    name, length = path.strip("/") or ROOT_ARRAY_NAME, arrays[path]["shape"][0] if path in arrays else None
    alike = [each for each, array in arrays.items() if array["shape"][0] == length and each != path]
    return name, {name: path} | {each.strip("/"): each for each in alike[:16]}


def add_statistics(store: str, description: dict[str, Any], show_progress: Callable[[int], Any]) -> None:
    """Add statistics to a description. `show_progress(total)` is a context that yields a function to advance it."""
    address, fields, arrays = Address.of(store), description["fields"], _list_readable(description)
    if "arrays" not in description or _has_ome_fields(description):
        _measure(Stored.of(*open_table(address, None)), description, show_progress)
    elif paths := {name: field["path"] for name, field in fields.items() if field["path"] in arrays}:
        _measure(Stored.of(*open_table(address, paths)), description, show_progress)
        for name, path in paths.items():
            arrays[path] |= {"stats": fields[name]["stats"]} if "stats" in fields[name] else {}
        return
    with show_progress(sum(array["shape"][0] for array in arrays.values())) as advance:
        for path, array in arrays.items():
            for found in compute_statistics(Stored.of(*open_table(address, [path])), advance, lambda *_: None).values():
                array["stats"] = found


def _measure(store: Stored, description: dict[str, Any], show_progress: Callable[[int], Any]) -> None:
    """Add the statistics of the store's fields, and its duplicates, in one pass."""
    duplicates = Duplicates(store.table)
    with show_progress(store.length * len(store.fields)) as advance:
        for name, found in compute_statistics(store, advance, duplicates.observe).items():
            description["fields"][name]["stats"] = found
    description["duplicates"] = duplicates.summarize()


def write_preview(store: str, field: str | None, out: Path) -> str:
    """Save a grid of samples. Returns the name of the field shown, by default the likeliest to be the image."""
    from chunkstore.inspection.preview import draw_grid  # Here, so that the other commands start without Pillow.

    description = describe(store)
    if "arrays" in description and not (_has_ome_fields(description) and field in (None, *description["fields"])):
        name, fields = _choose_array(description, field)
        table = open_table(Address.of(store), fields)[0]
    else:
        table = open_table(Address.of(store), None)[0]
        ranked = sorted(table.fields.items(), key=lambda item: (item[1].role != "image", -len(item[1].shape)))
        name = ranked[0][0] if field is None else field
        if name not in table.fields:
            raise no_such_field(name, table.name, table.fields)
    if not table.fields[name].shape:
        raise (DataError if field is None else UsageError)(f"field {name!r} of {table.name} is not an image")
    draw_grid(table, name).save(out)
    return name
