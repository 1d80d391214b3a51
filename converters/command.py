"""`chunkstore convert`."""

import json
import sys
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import progress

from chunkstore.cli import output
from chunkstore.core import IMAGE_ROLES, UsageError, byte_size, itemize, printable
from chunkstore.inspection import describe
from chunkstore.io import shown_address
from converters.exported import add_export_options
from converters.options import DECLARED, Names, Option, Options, Pairs, signature_with_options
from converters.report import Report, count_text

if TYPE_CHECKING:
    from converters.plan import StorePlan

STORE_SUFFIXES = (".h5", ".hdf5", ".zarr")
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
        self.bar.add_task("Listing files", total=None)
        self._logged = time.monotonic()
        self.readings: list[str] = []

    def read_as(self, text: str) -> None:
        self.readings.append(text)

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
        list[str] | None,
        typer.Argument(
            default_factory=list,
            metavar="SOURCE",
            help="Folders, or zip or tar files, of images or scans; WebDataset or Parquet shards; "
            "a YOLO .yaml; an image, NIfTI, DICOM, .npz or IDX file; or an HDF5 or Zarr store.",
            show_default=False,
        ),
    ],
    dest: Annotated[str, typer.Argument(metavar="DEST", help="The store to write: .h5, .hdf5 or .zarr.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be stored. DEST may be left out.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    **given: Any,
) -> None:
    """Convert images and their labels into an HDF5 or Zarr store.

    Run it again to resume after an interruption.

    Examples:
        chunkstore convert pets.zip --dry-run
        chunkstore convert pets.zip pets.h5 --keep-encoded --mode RGB
        chunkstore convert cells cells.zarr --compression zstd
        chunkstore convert scans scans.h5 --compression zstd \\
            --image 'image=img/{case}.nii.gz' --mask 'mask=seg/{case}.nii.gz'
    """
    from converters import run  # Here, so that the other commands start without the image codecs.

    has_dest = bool(sources) and (not dry_run or dest.rstrip("/").lower().endswith(STORE_SUFFIXES))
    if not (has_dest or dry_run):
        raise UsageError(f"name the store to write after {dest}, such as out.h5 or out.zarr; or pass --dry-run")
    paths = list(sources or ()) if has_dest else [*(sources or ()), dest]
    report, started = ShownReport(), time.monotonic()
    arguments = ["convert", dest, "--dry-run"] if sys.argv[1:2] == ["inspect"] else sys.argv[1:]
    report.command = ["chunkstore", *map(shown_address, arguments)]
    options = add_export_options(paths, Options(**given), report)
    with report.bar:
        if dry_run:
            summary = _describe_plan(run.dry_run(paths, dest if has_dest else None, options, report))
            done = f"Would write {count_text(summary['length'], 'sample')}"
            done += f" ({byte_size(summary['stored_bytes'])} before compression)"
        else:
            outcome = run.run(paths, dest, options, report)
            summary = describe(dest) | {"skipped": [{"path": path, "reason": why} for path, why in outcome.skipped]}
            done = f"Wrote {count_text(outcome.length, 'sample')} to {dest}"
            if outcome.added != outcome.length:
                done = f"Added {count_text(outcome.added, 'sample')} to {dest}, which now has {outcome.length:,}"
            done += f" ({byte_size(summary['stored_bytes'] or 0)}, in {time.monotonic() - started:.1f} s)"
    if as_json:
        print(json.dumps({"read_as": report.readings} | summary, indent=2))
    else:
        _show_summary([*report.readings, done], summary)


def _describe_plan(plan: "StorePlan") -> dict[str, Any]:
    """Summarise a plan under the keys that `describe` uses for a store."""
    fields: dict[str, Any] = {}
    for name, field in plan.fields.items():
        shapes = plan.images[name].shapes(plan.good_rows) if name in plan.images and None in field.shape else []
        sizes = list(zip(*shapes, strict=True))
        fields[name] = {"dtype": str(field.dtype), "shape": field.shape}
        fields[name] |= {"min_shape": list(map(min, sizes)) or None, "max_shape": list(map(max, sizes)) or None}
        fields[name] |= {"role": field.role, "axes": field.axes, "classes": field.classes}
    skipped = [*plan.skipped, *(fault.as_skipped() for fault in plan.faults.values())]
    return {
        "length": len(plan) - len(plan.faults),
        "stored_bytes": int(plan.stored_bytes.sum()),
        "fields": fields,
        "skipped": [{"path": path, "reason": reason} for path, reason in skipped],
    }


def _show_summary(heading: list[str], summary: dict[str, Any]) -> None:
    for line in heading:
        output.line(line)
    for name, field in summary["fields"].items():
        parts = [f"{field['dtype']} {output.shape_range(field)}" if field["shape"] else field["dtype"]]
        if field["role"] in IMAGE_ROLES:
            parts.append(f"axes {field['axes'] or 'unknown'}")
        if field["classes"]:
            parts.append(f"classes {itemize(field['classes'])}")
        output.line(f"  {name}: {', '.join(parts)}")
    if skipped := [each["path"] for each in summary["skipped"]]:
        output.line(f"Skipped {len(skipped):,}, whose reasons --json or `chunkstore inspect` lists: {itemize(skipped)}")


def _as_flag(option: Option[Any, Any]) -> Any:
    kinds: dict[Any, Any] = {bool: bool, int | None: int | None, Names: list[str] | None, Pairs: list[str] | None}
    name = f"--{option.name.replace('_', '-')}"
    flag = typer.Option(
        name, metavar=option.metavar, help=option.help, rich_help_panel=option.panel, show_default=False
    )
    return Annotated[kinds.get(option.takes, str | None), flag]


FLAGS = {name: _as_flag(option) for name, option in DECLARED.items() if option.panel}
convert.__signature__ = signature_with_options(convert, FLAGS)  # type: ignore[attr-defined]
