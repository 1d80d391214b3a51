"""The fields that are not images, as JSON Lines."""

import json
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.core import Field
from chunkstore.datasets import View, read_stored_runs

LABELS, CLASSES = "labels.jsonl", "classes.json"
FILE_KEY = "path"


def find_unused(name: str, taken: Mapping[str, object]) -> str:
    while name in taken:
        name += "_"
    return name


class Labels:
    """Writes the label file. Classes are written by name, with null for -1, if converting back can recover them."""

    def __init__(self, view: View, names: list[str]) -> None:
        self.fields = {name: view.fields[name] for name in names}
        self.classes: dict[str, tuple[str, ...]] = {}
        self.path_key = find_unused("stored_path", view.fields)  # The key for stored paths that differ from file names.
        self.has_other_paths = False
        self.never_filled = {name for name, field in self.fields.items() if None in field.shape}
        self.implied: set[str] = set()  # The `.valid` fields that are left out, since null implies them.
        for name, field in self.fields.items():
            spellings = {unicodedata.normalize("NFC", each).strip() for each in field.classes or ()} - {""}
            if field.classes and len(spellings) == len(field.classes):
                self._name_classes(view, name, field)

    def _name_classes(self, view: View, name: str, field: Field) -> None:
        marks = f"{name}.valid"
        has_marks, has_gaps, marks_agree = marks in self.fields, False, self.fields.get(marks) == Field("bool")
        for _, read in read_stored_runs(view.narrow([name, marks] if marks_agree else [name]), {}):
            indices = np.concatenate([np.ravel(each) for each in read[name]]) if field.shape else read[name]
            has_gaps |= bool((indices < 0).any())
            marks_agree = marks_agree and not field.shape and bool((read[marks] == (indices >= 0)).all())
            if (indices >= len(field.classes or ())).any():
                return
        if has_gaps and (field.shape or (has_marks and not marks_agree)):
            return
        self.classes[name] = field.classes or ()
        self.implied |= {marks} if has_gaps else set()

    def lines(self, files: list[str], paths: list[str] | None, columns: Mapping[str, Any]) -> str:
        plain: dict[str, list[Any]] = {FILE_KEY: files}
        for name in self.fields.keys() & self.never_filled:
            if any(value.size for value in columns[name]):
                self.never_filled.remove(name)
        plain |= {name: self._plain(name, columns[name]) for name in self.fields if name not in self.implied}
        records = [dict(zip(plain, values, strict=True)) for values in zip(*plain.values(), strict=True)]
        for record, path in zip(records, paths or (), strict=False):
            if path != record[FILE_KEY]:
                record[self.path_key], self.has_other_paths = path, True
        return "".join(map(_line, records))

    def _plain(self, name: str, values: Any) -> list[Any]:
        if isinstance(self.fields[name].dtype, str):
            return list(values)
        if name in self.classes:
            names = np.array([*self.classes[name], None], object)
            return [names[value].tolist() if np.ndim(value) else names[value] for value in values]
        if (nodata := self.fields[name].nodata) is not None:
            return [np.where(value == nodata, np.nan, np.asarray(value).astype(object)).tolist() for value in values]
        if np.dtype(self.fields[name].dtype).kind == "c":
            return [np.stack([value.real, value.imag], axis=-1).tolist() for value in values]
        return list(values.tolist()) if isinstance(values, np.ndarray) else [value.tolist() for value in values]

    def finish(self, unfinished: Path, folder: Path) -> None:
        """Publish the label file. It appears last, so that a folder that has it is complete."""
        if self.classes:
            (folder / CLASSES).write_text(_line(self.classes), "utf-8", "backslashreplace")
        if self.has_other_paths:  # Then every record needs its own.
            filled = unfinished.with_name(f"{unfinished.name}.partial")
            with unfinished.open(encoding="utf-8", newline="\n") as lines, text_file(filled) as out:
                for record in map(json.loads, lines):
                    out.write(_line(record | {self.path_key: record.get(self.path_key, record[FILE_KEY])}))
            filled.replace(unfinished)
        unfinished.rename(folder / LABELS)


def text_file(path: Path) -> Any:
    """Create a UTF-8 file in which a lone surrogate is written as its JSON escape."""
    return path.open("x", encoding="utf-8", errors="backslashreplace", newline="\n")


def _line(record: Mapping[str, Any]) -> str:
    return json.dumps(record, ensure_ascii=False) + "\n"
