"""Text files with a line for each image: its name, white space, and its label."""

import re
from collections.abc import Iterator
from itertools import islice

from converters.labels.cells import Cell
from converters.labels.documents import lines_of, read_text
from converters.labels.keys import is_image_key
from converters.labels.label_file import LabelFile, Named, ReadNamed
from converters.labels.matching import IMAGE_SUFFIX, Matcher

PROBED_LINES = 20

_NAME_THEN_LABEL = re.compile(rf"(\"?)(.+?{IMAGE_SUFFIX})\1(?:\s+(?![\s,;|])([^\t]+))?", re.I)
_SUFFIX = re.compile(rf"{IMAGE_SUFFIX}\b", re.I)
_BOX_AFTER_LABEL = re.compile(r"^([^\t\n]+\t[^\W\d][^\t\n]*)(?:\t\d+){4}(?=\r?$)", re.M)  # As Tiny ImageNet has it.
_NUMBERS = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?( +-?(0|[1-9]\d*)(\.\d+)?)+", re.A)


def read_list(file: LabelFile) -> ReadNamed | None:
    """Read lines of a name and a label. None if the text has another form, such as a table."""
    text, boxes = _BOX_AFTER_LABEL.subn(r"\1", read_text(file.entry, file.options.encoding))
    words = next((line for _, line in _filled_lines(text)), "").split(" ")
    is_header = (
        len(words) == 2 and all(map(str.isidentifier, words)) and (is_image_key((words[0],)) or words[0] == "id")
    )
    key, start = (words[1], 1) if is_header else ("label", 0)
    first = [_split(line, file.matcher) for _, line in islice(_filled_lines(text), start, PROBED_LINES)]
    if not (first and first[0] and any(parts and file.matcher.find(parts[0]).files for parts in first)):
        return None
    if boxes:
        file.note("left out the four numbers after each class; add a header line to keep them as columns")

    def read() -> Iterator[Named]:
        for number, line in islice(_filled_lines(text), start, None):
            name, label = _split(line, file.matcher) or (line, "")
            if _NUMBERS.fullmatch(label):
                label = f"[{', '.join(label.split())}]"
            yield Named(name, {key: Cell(label)} if label else {}, f"line {number}")

    return read


def _filled_lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line.strip()) for number, line in enumerate(lines_of(text), start=1) if line.strip())


def _split(line: str, matcher: Matcher) -> tuple[str, str] | None:
    """Split a line into name and label. The name ends at its extension, or is the longest that matches an image."""
    if _SUFFIX.search(line):
        match = _NAME_THEN_LABEL.fullmatch(line)
        return (match[2], match[3] or "") if match and "\t" not in match[2] else None
    for gap in reversed(list(re.finditer(r"\s+", line[:4096]))):
        name, label = line[: gap.start()], line[gap.end() :]
        if matcher.find(name).files and label[0] not in ",;|" and "\t" not in label:
            return name, label
    return None
