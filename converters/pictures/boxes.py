"""The size that labels state for their image."""

import math

from converters.labels import Record, as_number


def declared_size(record: Record, actual: tuple[int, int]) -> tuple[float, ...]:
    """The height and width that a record states, in any type. One that it does not state is the actual one."""
    sizes = (as_number(record.get(key)) for key in ("height", "width"))
    return tuple(size if size and not math.isnan(size) else own for size, own in zip(sizes, actual, strict=True))
