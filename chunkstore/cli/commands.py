"""The commands that look at a store."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import typer

from chunkstore.cli import output, tables
from chunkstore.errors import DamageError, DataError, UsageError, byte_size
from chunkstore.inspection.description import describe
from chunkstore.inspection.statistics import statistics
from chunkstore.inspection.verification import Verification
from chunkstore.opening import ROOT_ARRAY_NAME, no_such_field, open_table
from chunkstore.storage.store import Address

Store = Annotated[str, typer.Argument(metavar="STORE", help="An HDF5 file or a Zarr store: a path or an address.")]


def inspect(
    store: Store,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    stats: Annotated[bool, typer.Option("--stats", help="Read all the data once, for statistics by channel.")] = False,
) -> None:
    """Show what any HDF5 or Zarr store holds."""
    description = describe(store)
    if stats:
        _add_statistics(Address.of(store), description)
    if as_json:
        print(json.dumps(description, indent=2))
    else:
        tables.show(description)


def _readable_arrays(description: dict[str, Any]) -> dict[str, Any]:
    return {path: array for path, array in description["arrays"].items() if array["readable"]}


def _add_statistics(address: Address, description: dict[str, Any]) -> None:
    if "arrays" not in description:
        table = open_table(address, None)[0]
        with output.progress("Reading", table.length * len(table.columns)) as advance:
            for name, found in statistics(table, advance).items():
                description["fields"][name]["stats"] = found
        return
    arrays = _readable_arrays(description)
    with output.progress("Reading", sum(array["shape"][0] for array in arrays.values())) as advance:
        for path, array in arrays.items():
            for found in statistics(open_table(address, [path])[0], advance).values():
                array["stats"] = found
    for field in description["fields"].values():
        if "stats" in description["arrays"][field["path"]]:
            field["stats"] = description["arrays"][field["path"]]["stats"]


def preview(
    store: Store,
    out: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="The picture to write, such as grid.png.")
    ],
    field: Annotated[str | None, typer.Option("--field", metavar="NAME", help="The field or array to show.")] = None,
) -> None:
    """Draw a grid of samples, with their labels, masks and boxes."""
    from chunkstore.inspection import preview as drawing  # Here, so that the other commands start without Pillow.

    if out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise UsageError(f"{out} must end in .png, .jpg or .webp")
    description = describe(store)
    if "arrays" in description:
        name, fields = _foreign_choice(store, description, field)
        table = open_table(Address.of(store), fields)[0]
    else:
        table = open_table(Address.of(store), None)[0]
        ranked = sorted(table.fields.items(), key=lambda item: (item[1].role != "image", -len(item[1].shape)))
        name = ranked[0][0] if field is None else field
        if name not in table.fields:
            raise no_such_field(name, store, table.fields)
    if not table.fields[name].shape:
        raise (DataError if field is None else UsageError)(f"field {name!r} of {store} is not a picture")
    drawing.preview(table, name).save(out)
    output.line(f"Wrote {out}, showing {name!r}")


def _foreign_choice(store: str, description: dict[str, Any], field: str | None) -> tuple[str, dict[str, str]]:
    """The array to show, by default the largest stack of pictures, and the others that have its length."""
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
        raise DataError(f"{store} holds no array that can be shown")
    name, length = path.strip("/") or ROOT_ARRAY_NAME, arrays[path]["shape"][0] if path in arrays else None
    alike = [each for each, array in arrays.items() if array["shape"][0] == length and each != path]
    return name, {name: path} | {each.strip("/"): each for each in alike[:16]}


def verify(store: Store) -> None:
    """Check every chunk against its checksum, and list what is damaged."""
    verification = Verification(store)
    with output.progress("Verifying", verification.total_bytes) as advance:
        damages = verification.run(advance)
    for damage in damages:
        samples = damage.samples
        where = (
            ""
            if not samples
            else f", sample {samples[0]}"
            if len(samples) == 1
            else f", samples {samples[0]} to {samples[-1]}"
        )
        output.line(f"field {damage.field!r}{where}: {damage.reason}")
    if damages:
        raise DamageError(f"{store} is damaged")
    checked = byte_size(verification.total_bytes)
    if verification.has_checksums:
        output.line(f"{store} is intact: all {checked} match their checksums")
    else:
        output.line(f"{store} is readable ({checked}), but another tool wrote it, so a changed value may not show")
