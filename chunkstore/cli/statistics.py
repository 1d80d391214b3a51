"""The result of `inspect --stats`, laid out for people."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from chunkstore.core import itemize, printable

BAR_WIDTH = 40
NAME_WIDTH = 40
SHOWN_CLASSES = 30  # If there are more, half of these are the commonest and half the rarest.
CALLED_OUT = 10  # At most this many rare or empty classes are named.
RARE_SHARE = 0.1  # A class is rare below this fraction of the mean count.
MISSING_CLASS = "-1"
ID_NAME = re.compile(r"(?i:(^|[\W_])(ids?|uids?|index|indices|idx))$|[a-z](ID|Id)s?$")
MATRIX_NAME = re.compile(r"(^|[\W_])affines?$", re.IGNORECASE)
COUNTS = {"bits used": "bits_used", "NaN": "nan_count", "infinite": "inf_count", "nodata": "nodata_count"}

Fields = Mapping[str, Mapping[str, Any]]


def tabulate_statistics(fields: Fields) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each channel. Columns that would be empty are left out."""
    rows = [row for name, field in fields.items() if "stats" in field for row in _tabulate_field(name, field)]
    order = ["field", "min", "0.5%", "50%", "99.5%", "max", "mean", "std", *COUNTS]
    header = [column for column in order if any(row.get(column) is not None for row in rows)]
    return header, [[_format(row.get(column)) for column in header] for row in rows]


def _tabulate_field(name: str, field: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A row for each channel. Ids get only their range, and classes and affine matrices get no row."""
    stats = field["stats"]
    if stats["class_counts"] is not None or MATRIX_NAME.search(name):
        return
    is_label = field.get("role") == "mask" or name.rpartition("/")[2].lower() in ("label", "labels")
    is_name = ID_NAME.search(name) or (is_label and stats["bits_used"] is not None)
    columns = {key: stats[key] for key in (("min", "max") if is_name else ("min", "max", "mean", "std"))}
    if stats["percentiles"] and not is_name:
        columns |= {f"{share}%": values for share, values in stats["percentiles"].items()}
    counts = {column: stats[key] or None for column, key in COUNTS.items()}
    counts["bits used"] = stats["bits_used"] if "0.5%" in columns else None
    for channel in range(channels := len(stats["min"])):
        row = {column: values[channel] for column, values in columns.items()} | ({} if channel else counts)
        yield row | {"field": f"{name}[{channel}]" if channels > 1 else name}


def _format(value: Any) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def describe_statistics(fields: Fields) -> Iterator[str]:
    """The lines that follow the table."""
    for name, field in fields.items():
        stats = field.get("stats", {})
        if stats.get("median_spacing"):
            yield from ("", f"Median {name}: {' x '.join(map(_format, stats['median_spacing']))}")
        if stats.get("class_counts"):
            yield from ("", *_draw_classes(name, field))


def _draw_classes(name: str, field: Mapping[str, Any]) -> Iterator[str]:
    counts, is_mask = dict(field["stats"]["class_counts"]), field.get("role") == "mask"
    missing = 0 if MISSING_CLASS in (field.get("classes") or [MISSING_CLASS]) else counts.pop(MISSING_CLASS, 0)
    ranked = sorted(((each, count) for each, count in counts.items() if count), key=lambda pair: -pair[1])
    total, half = sum(counts.values()), SHOWN_CLASSES // 2
    yield f"Counts of {name}{', in pixels' if is_mask else ''}:"
    shown = ranked if len(ranked) <= SHOWN_CLASSES else ranked[:half] + ranked[-half:]
    width = min(NAME_WIDTH, max((len(printable(each)) for each, _ in shown), default=0))
    for at, (each, count) in enumerate(shown):
        if at == half and len(shown) < len(ranked):
            yield f"  ... and {len(ranked) - len(shown):,} between these, which --json lists"
        bar = "#" * max(1, round(BAR_WIDTH * count / ranked[0][1]))
        yield f"  {printable(each):{width}}  {count:{len(f'{ranked[0][1]:,}')},}  {count / total:6.1%}  {bar}"
    compared = ranked[1:] if is_mask else ranked  # Beside the background of a mask, every class would be rare.
    bound = RARE_SHARE * sum(count for _, count in compared) / max(1, len(compared))
    if rare := [f"{each} ({count:,})" for each, count in reversed(compared) if count < bound]:
        yield f"  Rare, with under a tenth of the mean count: {itemize(rare, CALLED_OUT)}"
    if empty := [each for each, count in counts.items() if not count]:
        yield f"  Empty: {itemize(empty, CALLED_OUT)}"
    if missing:
        yield f"  Without a label: {missing:,}"
