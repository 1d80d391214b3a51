"""The names of a class index, and where they come from."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from chunkstore.core import DataError, listing
from chunkstore.io import PathLike
from converters.inputs import is_store, local_entry, store_fields, suffix_of
from converters.labels.documents import read_json, read_text

CLASS_KEYS = ("label", "class", "category")


def class_name(label: object) -> str:
    """Spellings that look the same are one class."""
    return unicodedata.normalize("NFC", str(label)).strip()


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    indices: dict[str, int]  # By what a label or folder may say.
    by_position: bool = True  # Whether a label that is a number is an index already.

    @classmethod
    def of(cls, names: Iterable[str]) -> "Classes":
        ordered = tuple(names)
        return cls(ordered, {class_name(name): index for index, name in enumerate(ordered)})

    @classmethod
    def by_key(cls, pairs: Sequence[tuple[str, str]]) -> "Classes":
        named = cls.of(name for _, name in pairs)
        return cls(
            named.names,
            named.indices | {class_name(key): index for index, (key, _) in enumerate(pairs)},
            by_position=False,
        )

    def index(self, value: str | float, field: str) -> int:
        if isinstance(value, float) and value.is_integer() and str(value) not in self.indices:
            value = int(value)  # As pandas writes the integers of a column that has a gap.
        if type(value) is int and self.by_position and str(value) not in self.indices:
            if 0 <= value < len(self.names):
                return value
        elif (name := class_name(value)) in self.indices:
            return self.indices[name]
        raise DataError(
            f"{field!r} has the class {value!r}, which is not among the {len(self.names)} given ({listing(self.names)})"
        )


def read_classes(source: PathLike | Sequence[str], encoding: str | None) -> dict[str | None, Classes]:
    """By field for a store or a JSON map of lists; otherwise one list, under None."""
    if not isinstance(source, str) and isinstance(source, Iterable):
        return {None: _listed(list(source), "classes")}
    if is_store(source):
        found: dict[str | None, Classes] = {
            name: Classes.of(field.classes) for name, field in store_fields(source).items() if field.classes
        }
        if not found:
            raise DataError(f"--classes {source} has no field with classes")
        return found
    file = local_entry(source)
    if suffix_of(file.name) != ".json":
        text = read_text(file, encoding)
        if suffix_of(file.name) in (".yaml", ".yml") and re.search(r"^\s*-\s|:(\s|$)", text, re.MULTILINE):
            raise DataError(f"--classes takes one name a line, and {file} is YAML; pass a YOLO .yaml as --labels")
        return {None: _listed([line.strip() for line in text.splitlines() if line.strip()], file)}
    document = read_json(file, encoding)
    if isinstance(document, dict) and document and all(isinstance(name, str) for name in document.values()):
        return {None: Classes.by_key(sorted(document.items()))}
    if isinstance(document, dict) and document and all(isinstance(names, list) for names in document.values()):
        return {name: _listed(names, file) for name, names in document.items()}
    # torchvision's class_to_idx.
    if isinstance(document, dict) and set(map(repr, document.values())) == set(map(repr, range(len(document)))):
        document = sorted(document, key=document.__getitem__)
    return {None: _listed(document, file)}


def _listed(names: object, source: object) -> Classes:
    if (
        not isinstance(names, list)
        or not names
        or not all(isinstance(name, str) or type(name) is int for name in names)
    ):
        raise DataError(f"{source} must hold class names: one a line, a JSON list, or a JSON map from folder to name")
    name, count = Counter(map(class_name, names)).most_common(1)[0]
    if count > 1:
        raise DataError(f"{source} lists the class {name!r} twice")
    return Classes.of(map(str, names))
