"""The commands that read a store."""

import json
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from chunkstore.cli import output, tables
from chunkstore.core import DamageError, UsageError, byte_size, printable
from chunkstore.datasets import contents, open
from chunkstore.exporting import FORMATS, Export
from chunkstore.inspection import Verification, add_statistics, describe, write_preview
from chunkstore.io import shown_address

Store = Annotated[str, typer.Argument(metavar="STORE", help="An HDF5 file or a Zarr store: a path or an address.")]


def inspect(
    store: Store,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    stats: Annotated[bool, typer.Option("--stats", help="Read all the data once, for statistics by channel.")] = False,
) -> None:
    """Show what any HDF5 or Zarr store holds.

    Examples:
        chunkstore inspect cells.h5
        chunkstore inspect cells.h5 --stats --json
    """
    description = describe(store)
    if stats:
        add_statistics(store, description, partial(output.progress, "Reading"))
    if as_json:
        print(json.dumps(description, indent=2))
    else:
        tables.show(description)


def preview(
    store: Store,
    out: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="The picture to write, such as grid.png.")
    ],
    field: Annotated[str | None, typer.Option("--field", metavar="NAME", help="The field or array to show.")] = None,
) -> None:
    """Draw a grid of samples, with their labels, masks and boxes.

    Examples:
        chunkstore preview cells.h5 -o grid.png
        chunkstore preview theirs.h5 --field /exchange/data -o grid.png
    """
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise UsageError(f"{out} must end in .png, .jpg or .webp")
    name = write_preview(store, field, out)
    output.line(f"Wrote {out}, showing {name!r}")


def verify(store: Store) -> None:
    """Check every chunk against its checksum, and list what is damaged.

    Examples:
        chunkstore verify cells.h5
        chunkstore verify s3://bucket/cells.zarr
    """
    verification, name = Verification(store), shown_address(store)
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
        raise DamageError(f"{name} is damaged")
    checked = byte_size(verification.total_bytes)
    if verification.has_checksums:
        output.line(f"{name} is intact: all {checked} match their checksums")
    else:
        output.line(f"{name} is readable ({checked}), but another tool wrote it, so a changed value may not show")


def export(
    store: Store,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    format: Annotated[
        str | None, typer.Option("--as", metavar="png|tiff|nifti", help="Write every picture in this format.")
    ] = None,
) -> None:
    """Write a store's pictures as files, and its other fields as labels.jsonl.

    Encoded images come back byte for byte, and the rest in a lossless format that holds their dtype and axes.

    Examples:
        chunkstore export cells.h5 files
        chunkstore export cells.h5 files --as tiff
    """
    if format is not None and (format := format.lower()) not in FORMATS:
        raise UsageError(f"--as must be one of {', '.join(FORMATS)}, not {format!r}")
    folder = folder.expanduser()
    with open(store) as dataset:
        job, count = Export(contents(dataset)[0], folder, format), len(dataset)
        with output.progress("Exporting", count) as advance:
            job.run(advance)
        for note in job.notes():
            print(f"note: {printable(note)}", file=sys.stderr)
        options = job.restoring_options()
    source = folder.absolute() if str(folder).startswith("-") or not folder.name.strip(".") else folder
    restored = f"{source}.restored{'.zarr' if store.rstrip('/').lower().endswith('.zarr') else '.h5'}"
    output.line(f"Exported {count:,} sample{'s' * (count != 1)} to {folder}. This command restores them:")
    output.line(shlex.join(["chunkstore", "convert", str(source), restored, *options]))
