"""Checking objects' labels against the size of their picture."""

import math
from collections import Counter
from collections.abc import Sequence

from converters.labels import Record, as_number
from converters.layouts import Samples
from converters.pictures.recipe import Header

SLACK_PIXELS = 0.5  # Annotation tools round each number apart, so a box at the edge may pass it a little.


def declared_size(record: Record, actual: tuple[int, int]) -> tuple[float, ...]:
    """The height and width that a record states, in any type. One that it does not state is the actual one."""
    sizes = (as_number(record.get(key)) for key in ("height", "width"))
    return tuple(size if size and not math.isnan(size) else own for size, own in zip(sizes, actual, strict=True))


def note_stray_boxes(samples: Samples, headers: Sequence[Header | None]) -> None:
    counts, example = Counter[str](), ""
    for file, objects, header in zip(samples.files, samples.objects, headers, strict=True):
        if not header or not header.axes:
            continue
        for box in (each.get("boxes") for each in objects):
            if box is not None and (fault := _fault(box, header.size)):
                counts[fault] += 1
                example = example or f"{box} of {file}, which is {header.size[0]} high and {header.size[1]} wide"
    if counts:
        found = ", ".join(f"{count:,} {fault}" for fault, count in counts.items())
        samples.report.note(
            f"some boxes ({counts.total():,}) lie outside their picture ({found}), and are kept as they are, "
            f"such as {example}; a box is x, y, width, height, and not two corners"
        )


def _fault(box: Sequence[float], size: tuple[int, int]) -> str | None:
    x, y, width, height = box
    if any(value != value for value in box):
        return "with NaN"
    if width < 0 or height < 0:
        return "of negative size"
    is_inside = min(x, y, size[1] - x - width, size[0] - y - height) >= -SLACK_PIXELS
    return None if is_inside else "past an edge"
