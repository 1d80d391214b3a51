"""The commands that read a store."""

import json
import sys
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated

import typer

from chunkstore.cli import output, tables
from chunkstore.core import DamageError, StoreError, UsageError, byte_size, printable
from chunkstore.datasets import contents, open
from chunkstore.exporting import FORMATS, Export
from chunkstore.inspection import Verification, add_statistics, describe, write_preview
from chunkstore.io import shown_address
from chunkstore.storage import SUFFIXES

PLUGINS = "chunkstore.commands"  # The group of entry points through which other packages add commands.

Store = Annotated[str, typer.Argument(metavar="STORE", help="An HDF5 file or a Zarr store: a path or an address.")]


def inspect(
    store: Annotated[str, typer.Argument(metavar="PATH", help="A store, or anything that `convert` takes as SOURCE.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    stats: Annotated[bool, typer.Option("--stats", help="Read all the data once, for statistics by channel.")] = False,
) -> None:
    """Show what any HDF5 or Zarr store holds, or how a folder would be converted.

    Examples:
        chunkstore inspect cells.h5
        chunkstore inspect cells.h5 --stats --json
        chunkstore inspect photos
    """
    try:
        description = describe(store)
    except StoreError:
        if "://" in store or store.rstrip("/").lower().endswith(tuple(SUFFIXES)):
            raise
        if stats:
            raise UsageError(f"--stats reads the samples of a store, and {store} is none; convert it first") from None
        # The converters build on this package, which reaches them only as a plugin.
        entry_points(group=PLUGINS)["convert"].load()([], store, dry_run=True, as_json=as_json)
        return
    if stats:
        add_statistics(store, description, partial(output.progress, "Reading"))
    if as_json:
        print(json.dumps(description, indent=2))
    else:
        tables.show(description)


def preview(
    store: Store,
    out: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The image to write, such as grid.png.")],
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
        where = ""
        if samples := damage.samples:
            where = f", sample {samples[0]}" if len(samples) == 1 else f", samples {samples[0]} to {samples[-1]}"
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
        str | None, typer.Option("--as", metavar="png|tiff|nifti", help="Write every image in this format.")
    ] = None,
) -> None:
    """Write a store's images as files, and its other fields as labels.jsonl.

    Encoded images come back byte for byte, and the rest in a lossless format that holds their dtype and axes.
    `chunkstore convert FOLDER NEW` restores the store.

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
    output.line(f"Exported {output.count_text(count, 'sample')} to {folder}")
