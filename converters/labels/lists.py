"""Text files with a line for each image: its name, white space, and its label."""

import re

from converters.labels.cells import Cell
from converters.labels.documents import lines_of
from converters.labels.keys import says_image
from converters.labels.matching import IMAGE_SUFFIX, Matcher
from converters.labels.records import Named
from converters.report import Report

PROBED_LINES = 20

_NAME_THEN_LABEL = re.compile(rf"(\"?)(.+?{IMAGE_SUFFIX})\1(?:\s+(?![\s,;|])([^\t]+))?", re.I)
_SUFFIX = re.compile(rf"{IMAGE_SUFFIX}\b", re.I)
_BOX_AFTER_LABEL = re.compile(r"^([^\t\n]+\t[^\W\d][^\t\n]*)(?:\t\d+){4}(?=\r?$)", re.M)  # As Tiny ImageNet has it.
_NUMBERS = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?( +-?(0|[1-9]\d*)(\.\d+)?)+", re.A)


def read_list(text: str, where: object, matcher: Matcher, report: Report) -> list[Named]:
    """Empty for any other text, such as a table."""
    text, boxes = _BOX_AFTER_LABEL.subn(r"\1", text)
    lines = [(number, line.strip()) for number, line in enumerate(lines_of(text), start=1) if line.strip()]
    key, words = "label", lines[0][1].split(" ") if lines else []
    if len(words) == 2 and all(map(str.isidentifier, words)) and (says_image((words[0],)) or words[0] == "id"):
        key, lines = words[1], lines[1:]
    if not lines or not _split(lines[0][1], matcher):
        return []
    first = [_split(line, matcher) for _, line in lines[:PROBED_LINES]]
    if not any(parts and matcher.find(parts[0]).files for parts in first):
        return []
    if boxes:
        report.note(f"{where}: left out the four numbers after each class; add a header line to keep them as columns")
    named = []
    for number, line in lines:
        name, label = _split(line, matcher) or (line, "")
        if _NUMBERS.fullmatch(label):
            label = f"[{', '.join(label.split())}]"
        named.append(Named(name, {key: Cell(label)} if label else {}, f"line {number}"))
    return named


def _split(line: str, matcher: Matcher) -> tuple[str, str] | None:
    """Both parts may hold spaces. The name ends with its extension, or is the longest that an image has."""
    if _SUFFIX.search(line):
        match = _NAME_THEN_LABEL.fullmatch(line)
        return (match[2], match[3] or "") if match and "\t" not in match[2] else None
    for gap in reversed(list(re.finditer(r"\s+", line[:4096]))):
        name, label = line[: gap.start()], line[gap.end() :]
        if matcher.find(name).files and label[0] not in ",;|" and "\t" not in label:
            return name, label
    return None
