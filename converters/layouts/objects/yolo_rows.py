"""The rows of a YOLO label file, as objects whose coordinates are still fractions of the image."""

import contextlib
import re

from chunkstore.core import DataError
from converters.labels import Record, lines_of

MAX_CLASSES = 100_000
TOLERANCE = 0.01  # Tools round, and Ultralytics lets a fraction overshoot by this much.

_NOT_NUMERIC = re.compile(r"[^0-9eE+\-.\s]")


def parse_rows(text: str, classes: int, keypoints: tuple[int, int] | None, where: object) -> list[Record]:
    """Parse a label file. `classes` is the number of classes (0 if unknown), and `keypoints` is kpt_shape."""
    objects = []
    for number, line in enumerate(lines_of(text), start=1):
        if line.strip():
            try:
                objects.append(_object(_numbers(line), classes, keypoints))
            except ValueError as error:
                raise DataError(f"{where}, line {number}: {error}") from None
    return objects


def looks_like_rows(text: str) -> bool:
    try:
        return len(_numbers(text.strip().splitlines()[0])) >= 5
    except ValueError:
        return False


def _numbers(line: str) -> list[float]:
    plain = line.replace(",", ".")  # Spaces set the numbers apart, so a comma can only be a decimal mark.
    with contextlib.suppress(ValueError):
        if not _NOT_NUMERIC.search(plain):
            return list(map(float, plain.split()))
    raise ValueError(f"{line.strip()[:60]!r} is not a row of numbers with spaces between them")


def _object(numbers: list[float], classes: int, keypoints: tuple[int, int] | None) -> Record:
    index, *values = numbers
    if not index.is_integer() or index < 0:
        raise ValueError(f"its class is {index:g}, and not a whole number from 0 up")
    if index >= (classes or MAX_CLASSES):
        known = f"the names go up to {classes - 1}" if classes else f"the limit is {MAX_CLASSES - 1:,}"
        raise ValueError(f"its class is {index:g}, and {known}")
    record: Record = {"boxes": None, "labels": str(int(index))}
    if keypoints:
        if len(values) != (needed := 4 + keypoints[0] * keypoints[1]):
            raise ValueError(f"it has {len(numbers)} numbers, and kpt_shape {list(keypoints)} needs {needed + 1}")
        return record | {"boxes": _box(values[:4]), "keypoints": _points(values[4:], keypoints[1])}
    if len(values) == 4:
        return record | {"boxes": _box(values)}
    if len(values) < 6 or len(values) % 2:
        raise ValueError(
            f"it has {len(numbers)} numbers, where a box has 5, a polygon an odd count from 7, "
            "and a pose needs kpt_shape in the .yaml"
        )
    # A rotated box whose centre is in the image may have corners outside it.
    is_rotated_box = len(values) == 8 and max(abs(value - 0.5) for value in values) < 1.5
    _check_fractions([sum(values[::2]) / 4, sum(values[1::2]) / 4] if is_rotated_box else values)
    left, top = min(values[::2]), min(values[1::2])
    return record | {"boxes": [left, top, max(values[::2]) - left, max(values[1::2]) - top], "segmentation": [values]}


def _check_fractions(values: list[float]) -> None:
    for value in (min(values), max(values)):
        if not -TOLERANCE <= value <= 1 + TOLERANCE:
            raise ValueError(f"it has {value:g}, and coordinates are fractions of the image, from 0 to 1")


def _box(values: list[float]) -> list[float]:
    _check_fractions(values)
    x, y, width, height = values
    if min(width, height) < 0:
        raise ValueError(f"its box has the size {min(width, height):g}")
    return [x - width / 2, y - height / 2, width, height]


def _points(values: list[float], width: int) -> list[list[float]]:
    points = [values[start : start + width] for start in range(0, len(values), width)]
    for point in points:
        if width == 3 and not 0 <= point[2] <= 2:
            raise ValueError(f"a keypoint has the visibility {point[2]:g}, and not one from 0 to 2")
        if point[2] == 0 if width == 3 else point == [-1, -1]:  # It is not labelled, which COCO says with zeros.
            point[:2] = 0.0, 0.0
        _check_fractions(point[:2])
    return points
