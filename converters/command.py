"""`chunkstore convert`."""

import time
from typing import Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from chunkstore.cli import output
from chunkstore.core import byte_size, listing, printable, shape_text
from chunkstore.inspection import describe
from converters.options import Options
from converters.report import Report, counted

LOG_SECONDS = 30  # Where there is no terminal for a bar, a line of progress is written this often.


class _ShownReport(Report):
    def __init__(self) -> None:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
        )
        console = output.console(stderr=True)
        self.bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._logged = time.monotonic()

    def note(self, text: str) -> None:
        self.bar.console.print(f"note: {printable(text)}")

    def stage(self, name: str, total: int, done: int = 0) -> None:
        for task in self.bar.task_ids:
            self.bar.remove_task(task)
        self.bar.add_task(printable(name), total=total, completed=done)

    def advance(self, count: int) -> None:
        task = self.bar.tasks[0]
        self.bar.advance(task.id, count)
        if self.bar.disable and time.monotonic() > self._logged + LOG_SECONDS:
            self.bar.console.print(f"{task.description}: {task.completed:,.0f} of {task.total:,.0f}")
            self._logged = time.monotonic()


def _option(name: str, metavar: str | None, text: str, panel: str) -> object:
    return typer.Option(f"--{name}", metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def convert(
    context: typer.Context,
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Folders of images, an IDX file, or a store.")
    ],
    dest: Annotated[str, typer.Argument(metavar="DEST", help="The store to write: .h5, .hdf5 or .zarr.")],
    labels: Annotated[
        str | None, _option("labels", "FILE", "The label file, or none. By default, each SOURCE's own.", "Labels")
    ] = None,
    path_key: Annotated[
        str | None, _option("path-key", "KEY", "The key that names each record's image.", "Labels")
    ] = None,
    drop: Annotated[list[str] | None, _option("drop", "KEY", "Leave a label out.", "Labels")] = None,
    rename: Annotated[list[str] | None, _option("rename", "OLD=NEW", "Give a field another name.", "Labels")] = None,
    group_rows: Annotated[bool, _option("group-rows", None, "Gather the rows that name one image.", "Labels")] = False,
    encoding: Annotated[str | None, _option("encoding", "NAME", "Of label files that are not UTF-8.", "Labels")] = None,
    categorical: Annotated[
        list[str] | None, _option("categorical", "KEY", "Store a label as a class index.", "Labels")
    ] = None,
    classes: Annotated[
        str | None, _option("classes", "FILE_OR_STORE", "Take the classes and their order from here.", "Labels")
    ] = None,
    dtype: Annotated[
        list[str] | None, _option("dtype", "FIELD=DTYPE", "Store a field in this type, keeping its values.", "Labels")
    ] = None,
    image: Annotated[
        list[str] | None,
        _option("image", "NAME=PATTERN", "Choose images by name, as in 'image=img/{well}.tif'.", "Images"),
    ] = None,
    mask: Annotated[
        list[str] | None, _option("mask", "NAME=PATTERN", "Pair masks with images by their captures.", "Images")
    ] = None,
    stack: Annotated[
        list[str] | None, _option("stack", "KEY=A,B,C", "Stack files as channels, in this order.", "Images")
    ] = None,
    resize: Annotated[
        str | None, _option("resize", "HxW|SHORT_SIDE", "Resize images, masks and boxes.", "Images")
    ] = None,
    filter: Annotated[
        str | None, _option("filter", "NAME", "lanczos (the default), bicubic, bilinear or nearest.", "Images")
    ] = None,
    mode: Annotated[
        str | None, _option("mode", "RGB|L", "Make every image colour or grey, at its own bit depth.", "Images")
    ] = None,
    no_exif: Annotated[
        bool, _option("no-exif", None, "Do not turn images upright by their orientation tag.", "Images")
    ] = False,
    keep_encoded: Annotated[
        bool, _option("keep-encoded", None, "Store each file's bytes, and decode when reading.", "Images")
    ] = False,
    compression: Annotated[
        str | None, _option("compression", "NAME", "none (the default), gzip, zstd or lz4.", "The run")
    ] = None,
    shuffle: Annotated[int | None, _option("shuffle", "SEED", "Store the samples in random order.", "The run")] = None,
    skip_bad: Annotated[
        bool, _option("skip-bad", None, "Leave out bad or missing images, and record which.", "The run")
    ] = False,
    append: Annotated[bool, _option("append", None, "Add to DEST, all or nothing.", "The run")] = False,
    overwrite: Annotated[
        bool, _option("overwrite", None, "Replace DEST once the new store is whole.", "The run")
    ] = False,
    workers: Annotated[
        int | None, _option("workers", "N", "Threads. By default, one for each core.", "The run")
    ] = None,
    scheduler: Annotated[
        str | None, _option("scheduler", "ADDRESS", "Convert on this Dask cluster.", "The run")
    ] = None,
) -> None:
    """Convert images and their labels into an HDF5 or Zarr store. Run it again to resume after an interruption."""
    from converters.run import run  # Here, so that the other commands start without the image codecs.

    options = Options.parse({name: value for name, value in context.params.items() if name not in ("sources", "dest")})
    report, started = _ShownReport(), time.monotonic()
    with report.bar:
        outcome = run(sources, dest, options, report)
    store = describe(dest)
    added = f"Added {counted(outcome.added, 'sample')} to {dest}, which now has {outcome.length:,}"
    done = added if outcome.added != outcome.length else f"Wrote {counted(outcome.length, 'sample')} to {dest}"
    output.line(f"{done} ({byte_size(store['stored_bytes'] or 0)}, in {time.monotonic() - started:.1f} s)")
    for name, field in store["fields"].items():
        shape = f" {shape_text(field['shape'])}" if field["shape"] else ""
        named = f", classes {listing(field['classes'])}" if field["classes"] else ""
        output.line(f"  {name}: {field['dtype']}{shape}{named}")
    if outcome.skipped:
        output.line(
            f"Skipped {len(outcome.skipped):,}, "
            f"which `chunkstore inspect` lists: {listing(path for path, _ in outcome.skipped)}"
        )
