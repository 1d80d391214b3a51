"""Finding the image file that a label names."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from converters.inputs import Entry


class Match(NamedTuple):
    files: list[Entry]  # More than one if the name is ambiguous.
    has_suffix: bool = True
    ignored_folders: str = ""


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _tails(path: str) -> list[str]:
    """The path without its first component, without its first two, and so on."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(1, len(parts))]


class _Spelling:
    """The files, indexed by one way of writing their paths."""

    def __init__(self, files: Sequence[Entry], spell: Callable[[str], str]) -> None:
        self._files, self._spell = files, spell

    def _index(self, keys: Callable[[str], list[str]]) -> dict[str, list[Entry]]:
        index = defaultdict(list)
        for file in self._files:
            for key in keys(self._spell(file.name)):
                index[key].append(file)
        return index

    @cached_property
    def whole(self) -> dict[str, list[Entry]]:
        return self._index(lambda path: [path])

    @cached_property
    def _by_tail(self) -> dict[str, list[Entry]]:
        return self._index(_tails)

    def find(self, name: str) -> tuple[list[Entry], str]:
        """The files, and the folders that one side has and the other lacks."""
        if name in self.whole:
            return self.whole[name], ""
        files = self._by_tail.get(name, [])[:8] + [file for tail in _tails(name) for file in self.whole.get(tail, ())]
        if len(files) > 1:  # The name of a source folder may tell them apart.
            rooted = [f for f in files if f"/{name}".endswith(self._spell(f"/{f.tree.real.name}/{f.name}"))]
            files = rooted if len(rooted) == 1 else files
        if not files:
            return [], ""
        shorter, longer = sorted([name.split("/"), files[0].name.split("/")], key=len)
        return files, "/".join(longer[: len(longer) - len(shorter)])


class Matcher:
    """An exact match wins; then one path may end with the other; then Unicode form, case and suffix may differ."""

    def __init__(self, files: Sequence[Entry]) -> None:
        self.files = files
        self._exact = _Spelling(files, str)
        self._loose = _Spelling(files, _folded)
        self._stems = _Spelling(files, lambda path: posixpath.splitext(path)[0])
        self._loose_stems = _Spelling(files, lambda path: _folded(posixpath.splitext(path)[0]))

    @cached_property
    def _folded_stems(self) -> set[str]:
        return {_folded(posixpath.splitext(posixpath.basename(file.name))[0]) for file in self.files}

    def find(self, name: object) -> Match:
        if type(name) is int:
            name = str(name)
        if not isinstance(name, str) or len(name) > 4096:  # Longer than any path: embedded data, say.
            return Match([])
        if name in self._exact.whole:
            return Match(self._exact.whole[name])
        tidy = "/".join(part for part in name.strip().replace("\\", "/").split("/") if part not in ("", "."))
        folded = _folded(tidy)
        last = posixpath.basename(folded)
        # Most values that are tried are plain labels, which must not cost an index for each spelling.
        if last not in self._folded_stems and posixpath.splitext(last)[0] not in self._folded_stems:
            return Match([])
        attempts = ((self._exact, tidy), (self._loose, folded), (self._stems, tidy), (self._loose_stems, folded))
        for spelling, spelled in attempts:
            files, ignored = spelling.find(spelled)
            if files:
                return Match(files, spelling in (self._exact, self._loose), ignored)
        return Match([])
