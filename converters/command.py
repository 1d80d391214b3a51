"""`chunkstore convert`."""

import time
from typing import Annotated, Any

import typer
from rich import progress

from chunkstore.cli import output
from chunkstore.core import byte_size, listing, printable, shape_text
from chunkstore.inspection import describe
from converters.options import DECLARED, Names, Option, Options, Pairs, signature_with_options
from converters.report import Report, counted

LOG_SECONDS = 30  # Where there is no terminal for a bar, a line of progress is written this often.


class ShownReport(Report):
    def __init__(self) -> None:
        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
        )
        console = output.console(stderr=True)
        self.bar = progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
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


def convert(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="Folders, or zip or tar files, of images or scans; WebDataset or Parquet shards; "
            "a YOLO .yaml, NIfTI, DICOM, .npz or IDX file; or an HDF5 or Zarr store.",
        ),
    ],
    dest: Annotated[str, typer.Argument(metavar="DEST", help="The store to write: .h5, .hdf5 or .zarr.")],
    **given: Any,
) -> None:
    """Convert images and their labels into an HDF5 or Zarr store.

    Run it again to resume after an interruption.

    Examples:
        chunkstore convert pets.zip pets.h5 --keep-encoded --mode RGB
        chunkstore convert cells cells.zarr --compression zstd
        chunkstore convert images coco.h5 --labels instances.json --keep-encoded
        chunkstore convert scans scans.h5 --compression zstd \\
            --image 'image=img/{case}.nii.gz' --mask 'mask=seg/{case}.nii.gz'
    """
    from converters.run import run  # Here, so that the other commands start without the image codecs.

    options = Options(**given)
    report, started = ShownReport(), time.monotonic()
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


def _as_flag(option: Option[Any, Any]) -> Any:
    kinds: dict[Any, Any] = {bool: bool, int | None: int | None, Names: list[str] | None, Pairs: list[str] | None}
    name = f"--{option.name.replace('_', '-')}"
    flag = typer.Option(
        name, metavar=option.metavar, help=option.help, rich_help_panel=option.panel, show_default=False
    )
    return Annotated[kinds.get(option.takes, str | None), flag]


FLAGS = {name: _as_flag(option) for name, option in DECLARED.items() if option.panel}
convert.__signature__ = signature_with_options(convert, FLAGS)  # type: ignore[attr-defined]
