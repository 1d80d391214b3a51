"""The command's arguments and what it prints."""

from typing import Annotated, Any

import typer

from chunkstore.cli import output
from chunkstore.core import itemize, shape_text
from converters.command import FLAGS, ShownReport
from converters.options import Options, signature_with_options
from converters.report import count_text

OPTIONS = (
    *("path_key", "drop", "rename", "group_rows", "encoding", "categorical", "multi_label", "boxes", "classes"),
    *("dtype", "source_pixels"),
)


def update(
    store: Annotated[str, typer.Argument(metavar="STORE", help="A local store that has the field path.")],
    labels: Annotated[str, typer.Option("--labels", metavar="FILE", help="A label file, as convert reads it.")],
    replace: Annotated[bool, typer.Option("--replace", help="Change fields that the store already has.")] = False,
    **given: Any,
) -> None:
    """Add labels to a store, or correct them, without rewriting its images.

    Rows are joined on the field path, and samples that no row names keep their values. It is all or nothing.
    Coordinates are in the pixels of the source's images, and follow a --resize that made the store.

    Examples:
        chunkstore update cells.h5 --labels scores.csv
        chunkstore update cells.h5 --labels fix.csv --replace
    """
    from converters.updating.joining import join  # Here, so that the other commands start without the image codecs.

    count, before, fields = join(store, Options(labels=labels, **given), replace, ShownReport())
    output.line(f"Updated {count_text(count, 'sample')} of {store}")
    for name, field in fields.items():
        added = (field.classes or ())[len(before[name].classes or ()) if name in before else 0 :]
        shape = f" {shape_text(field.shape)}" if field.shape else ""
        named = f", new classes {itemize(added)}" if added else ""
        output.line(f"  {name}: {'replaced' if name in before else 'added'}, {field.dtype}{shape}{named}")


update.__signature__ = signature_with_options(update, {name: FLAGS[name] for name in OPTIONS})  # type: ignore[attr-defined]
