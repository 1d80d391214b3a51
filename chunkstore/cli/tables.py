"""A store's description, laid out for people."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from rich.table import Table
from rich.text import Text

from chunkstore.cli import output
from chunkstore.cli.statistics import describe_statistics, tabulate_statistics
from chunkstore.core import byte_size, itemize, printable, shape_text

SHOWN_ITEMS = 20
ATTRIBUTE_CHARACTERS = 100
FIELD_HEADER = ("field", "dtype", "shape", "role")

Description = Mapping[str, Any]


def show(store: Description) -> None:
    backend = {"hdf5": "HDF5", "zarr": "Zarr"}[store["backend"]]
    samples = "" if (count := store["length"]) is None else f", {output.count_text(count, 'sample')}"
    output.line(f"{store['path']}: {backend}{samples}, {_format_size(store['stored_bytes'])} on disk")
    if not store["complete"]:
        planned = f" of {store['planned_length']:,}" if store.get("planned_length") else ""
        written = f"{store['length'] or 0:,}{planned} samples are written"
        output.line(f"Unfinished: {written}. Run the same command again to carry on.")
    if "arrays" in store:
        _show_tree(store)
        if "ome" in store:
            _show_ome(store)
    else:
        _show_fields(store)
    _show_statistics(store["fields"] if "ome" in store else store.get("arrays", store["fields"]))
    if store.get("duplicates"):
        _show_duplicates(store["duplicates"])


def _show_duplicates(found: Description) -> None:
    def describe(groups: Description) -> str:
        example = itemize(groups["paths"] or groups["example"], 4)
        counted = f"{groups['samples']:,} samples in {output.count_text(groups['groups'], 'group')}"
        return f"{counted}, such as {'' if groups['paths'] else 'samples '}{example}"

    output.paragraph(f"Identical images: {describe(found) if found['groups'] else 'none'}")
    if found["across_splits"]:
        output.line(f"  In different splits: {describe(found['across_splits'])}")
    for name, groups in found["different_labels"].items():
        output.line(f"  With different labels in {name}: {describe(groups)}")


def _format_size(count: int | None) -> str:
    return "an unknown size" if count is None else byte_size(count)


def _show_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = output.console()
    console.print()
    console.print(table, soft_wrap=False)


def _format_field(name: str, field: Description) -> tuple[str, ...]:
    return name, field["dtype"], output.shape_range(field), " ".join(filter(None, [field["role"], field["axes"]]))


def _format_storage(field: Description) -> tuple[str, ...]:
    chunks = shape_text(field["chunks"]) if field["chunks"] else "none"
    return chunks, "encoded" if field["encoded"] else field["codec"], _format_size(field["stored_bytes"])


def _show_fields(store: Description) -> None:
    rows = [(*_format_field(name, field), *_format_storage(field)) for name, field in store["fields"].items()]
    _show_table([*FIELD_HEADER, "chunks", "codec", "on disk"], rows)
    for name, field in store["fields"].items():
        if field["classes"] is not None:
            numbered = itemize((f"{index}={each}" for index, each in enumerate(field["classes"])), SHOWN_ITEMS)
            output.paragraph(f"{len(field['classes']):,} classes of {name}: {numbered}")
        if field["nodata"] is not None:
            output.paragraph(f"The nodata value of {name} is {field['nodata']}")
        if field["unpacked_dtype"]:
            output.paragraph(f"{name} is packed, and opens as {field['unpacked_dtype']}")
        if field["attributes"]:
            output.paragraph(f"Attributes of {name}:")
            _show_attributes(field["attributes"], "")
    if skipped := store["skipped"]:
        output.paragraph(f"Skipped {len(skipped):,}{' (--json lists them all)' if len(skipped) > SHOWN_ITEMS else ''}:")
        for each in skipped[:SHOWN_ITEMS]:
            output.line(f"  {each['path']}: {each['reason']}")


def _show_tree(store: Description) -> None:
    print()
    nodes = store["groups"] | store["arrays"] | {path: {} for path in store["broken_links"]}
    for path in sorted(nodes, key=lambda path: path.rstrip("/").split("/")):
        node, indent, name = nodes[path], "  " * path.rstrip("/").count("/"), path.rpartition("/")[2]
        if path in store["broken_links"]:
            output.line(f"{indent}{name}  ! {store['broken_links'][path]}")
        elif path in store["arrays"]:
            output.line(f"{indent}{name or '/'}  {_format_array(node)}")
        else:
            output.line(f"{indent}{name}/")
        for advice in node.get("advice", ()):
            output.line(f"{indent}  ! {advice}")
        _show_attributes(node.get("attributes", {}), indent)


def _show_ome(store: Description) -> None:
    if fields := store["fields"]:
        _show_table(FIELD_HEADER, (_format_field(name, field) for name, field in fields.items()))
        output.paragraph(
            f"It opens as OME-Zarr, with levels {itemize(range(len(store['ome']['levels'])), SHOWN_ITEMS)}."
        )
    for note in store["ome"]["notes"]:
        output.line(f"! {note}")


def _show_attributes(attributes: Description, indent: str) -> None:
    for key, value in attributes.items():
        text = json.dumps(value, ensure_ascii=False)
        output.line(f"{indent}  @{key} = {text[:ATTRIBUTE_CHARACTERS]}{'...' if text[ATTRIBUTE_CHARACTERS:] else ''}")


def _format_array(array: Description) -> str:
    parts = [f"{array['dtype']} {shape_text(array['shape'])}"]
    if array["shape"]:
        parts += [f"{kind} {shape_text(array[kind])}" for kind in ("chunks", "shards") if array[kind]] or ["no chunks"]
        if array["codec"] != "none":
            parts.append(array["codec"])
        parts.append(f"{_format_size(array['stored_bytes'])} on disk")
        if array["codec"] != "none" and array["compression_ratio"]:
            parts.append(f"ratio {array['compression_ratio']}")
    if array["unpacked_dtype"]:
        parts.append(f"opens as {array['unpacked_dtype']}")
    if array["nodata"] is not None:
        parts.append(f"nodata {array['nodata']}")
    return ", ".join(parts)


def _show_statistics(fields: Description) -> None:
    header, rows = tabulate_statistics(fields)
    if rows:
        _show_table(header, rows)
    for line in describe_statistics(fields):
        output.line(line)
