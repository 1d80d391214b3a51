"""Class names, their indices, and reading them from --classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from chunkstore.core import DataError, itemize
from chunkstore.io import PathLike
from converters.inputs import is_store, local_entry, store_fields, suffix_of
from converters.labels.documents import Record, as_integer, read_json, read_text

CLASS_KEYS = ("label", "class", "category")

_JOINERS = (",", ";", "|", "+", "/", "&", " ")


def is_class_key(name: str) -> bool:
    return name.rpartition(".")[2].lower() in CLASS_KEYS


def class_name(label: object) -> str:
    """Normalise Unicode and strip spaces, so that spellings that look the same are one class."""
    return unicodedata.normalize("NFC", str(label)).strip()


@dataclass
class KnownClasses:
    """What a source says about its classes, apart from the labels of the samples that are converted."""

    listed: dict[str, Sequence[str]] = field(default_factory=dict)  # By key, where it states them in order.
    training: list[Record] = field(default_factory=list)  # The labels of its training split, whose classes come first.
    folders: set[str] = field(default_factory=set)  # The names of its class folders.


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    indices: dict[str, int]  # By what a label or folder may say.
    by_position: bool = True  # Whether a label that is a number is an index already.

    @classmethod
    def of(cls, names: Iterable[str]) -> "Classes":
        """Number the names in order. A repeated name is ambiguous, so it is left out of `indices`."""
        ordered = tuple(names)
        uses = Counter(spelled := list(map(class_name, ordered)))
        return cls(ordered, {name: index for index, name in enumerate(spelled) if uses[name] == 1})

    @classmethod
    def by_key(cls, pairs: Sequence[tuple[str, str]]) -> "Classes":
        """Build from (key, name) pairs. Keys that map to the same name are one class."""
        named = cls.of(dict.fromkeys(class_name(name) for _, name in pairs))
        keys = {class_name(key): named.indices[class_name(name)] for key, name in pairs}
        return cls(named.names, named.indices | keys, by_position=False)

    def for_categories(self, categories: dict[int, str]) -> dict[str, int]:
        """Map COCO category ids to class indices by name. Repeated names are paired in order."""
        own, theirs = dict[str, list[int]](), dict[str, list[str]]()
        for index, name in enumerate(self.names):
            own.setdefault(class_name(name), []).append(index)
        for key, name in sorted(categories.items()):
            theirs.setdefault(class_name(name), []).append(str(key))
        indices: dict[str, int] = {}
        for name, keys in theirs.items():
            if name in self.indices:
                indices |= dict.fromkeys(keys, self.indices[name])
            elif len(own.get(name, ())) == len(keys):
                indices |= zip(keys, own[name], strict=True)
        return indices

    def index(self, value: str | float, field: str) -> int:
        if isinstance(value, float) and value.is_integer() and str(value) not in self.indices:
            value = int(value)  # As pandas writes the integers of a column that has a gap.
        if type(value) is int and self.by_position and str(value) not in self.indices:
            if 0 <= value < len(self.names):
                return value
        elif (name := class_name(value)) in self.indices:
            return self.indices[name]
        elif name in map(class_name, self.names):
            raise DataError(
                f"{field!r} has the class {value!r}, and several of those given are called so; "
                "give --classes a list that tells them apart, or label by index"
            )
        raise DataError(
            f"{field!r} has the class {value!r}, which is not among the {len(self.names)} given ({itemize(self.names)})"
        )


def check_class_names(key: str, names: Collection[str], certain: Collection[str]) -> None:
    """Refuse a name that joins several classes, or a lone word among numbers. Names in `certain` are exempt."""
    doubtful, advice = sorted(set(names).difference(certain)), f"--categorical '{key}'"
    for name in doubtful:
        for joiner in (joiner for joiner in _JOINERS if joiner in name):
            parts = {part.strip() for part in name.split(joiner)} - {""}
            if len(parts) > 1 and all(part in names for part in parts):
                option = key if joiner == " " else f"{key}={joiner}"
                raise DataError(
                    f"{key!r} has {name!r}, which joins its classes {itemize(map(repr, sorted(parts)))}; pass "
                    f"--multi-label '{option}' to give an image several, or {advice} to keep it as a class of its own"
                )
    words = [name for name in names if as_integer(name) is None]
    if len(words) == 1 and len(names) > 2 and words[0] in doubtful:
        raise DataError(
            f"{key!r} has {words[0]!r} among class numbers; leave that cell blank if its label is missing, "
            f"or pass {advice} to make them all names of classes, which are numbered anew"
        )


def read_classes(source: PathLike | Sequence[str], encoding: str | None) -> dict[str | None, Classes]:
    """Read --classes: by field from a store or a JSON map of lists, and otherwise as one list under the key None."""
    if not isinstance(source, str) and isinstance(source, Iterable):
        return {None: _list(list(source), "classes")}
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
        return {None: _list([line.strip() for line in text.splitlines() if line.strip()], file)}
    document = read_json(file, encoding)
    if isinstance(document, dict) and document and all(isinstance(name, str) for name in document.values()):
        return {None: Classes.by_key(sorted(document.items()))}
    if isinstance(document, dict) and document and all(isinstance(names, list) for names in document.values()):
        return {name: _list(names, file) for name, names in document.items()}
    # torchvision's class_to_idx.
    if isinstance(document, dict) and set(map(repr, document.values())) == set(map(repr, range(len(document)))):
        document = sorted(document, key=document.__getitem__)
    return {None: _list(document, file)}


def _list(names: object, source: object) -> Classes:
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
