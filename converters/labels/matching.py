"""Finding the image file that a label names."""

import bisect
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

import numpy as np

from chunkstore.formats import DICOM_SUFFIXES, NIFTI_SUFFIXES, SUFFIXES
from converters.inputs import Entry, stem_of

_SUFFIXES = sorted(SUFFIXES | NIFTI_SUFFIXES | DICOM_SUFFIXES)
IMAGE_SUFFIX = f"(?:{'|'.join(map(re.escape, _SUFFIXES))})"

# Label Studio's two kinds of URL, then any other URL.
_LOCAL_FILE = re.compile(r"/data/local-files/?\?d=([^&#]*)")
_UPLOAD = re.compile(r"(?:^|/)upload/(?:\d+/)?([0-9a-f]{8}-)?([^/?#]+)(?:[?#]|$)")
_ADDRESS = re.compile(r"\s*\w+://([^?#]*)")


class Match(NamedTuple):
    files: list[Entry]  # More than one if the name is ambiguous.
    has_suffix: bool = True
    ignored_folders: str = ""
    is_address: bool = False  # Whether the name matched only once it was decoded.

    @property
    def is_whole_name(self) -> bool:
        """Whether the name matched with its suffix. A bare stem may equal a plain label by chance."""
        return bool(self.files) and self.has_suffix


def _fold(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\u00a0", " ").replace("\u202f", " ")


def _upload_name(path: str) -> str:
    """The name that Label Studio gives to a file that is uploaded."""
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFC", posixpath.basename(path)).replace(" ", "_"))


def _tails(path: str) -> list[str]:
    """The path without its first component, without its first two, and so on."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(1, len(parts))]


class _Index:
    """Files by the keys that `keys_of` gives for their names. A dict of the keys would outweigh the files."""

    def __init__(self, files: Sequence[Entry], keys_of: Callable[[str], list[str]]) -> None:
        self._files, self._keys_of = files, keys_of
        # Each code has a key's hash in its upper half, and the position of its file in the lower.
        codes = (hash(key) >> 32 << 32 | at for at, file in enumerate(files) for key in keys_of(file.name))
        self._codes = np.sort(np.fromiter(codes, np.int64)).data

    def positions(self, key: str) -> Iterator[int]:
        codes, first = self._codes, hash(key) >> 32 << 32
        at = bisect.bisect_left(codes, first)
        while at < len(codes) and (position := codes[at] - first) < len(self._files):
            if key in self._keys_of(self._files[position].name):  # Another key may have the same hash.
                yield position
            at += 1

    def get(self, key: str, most: int | None = None) -> list[Entry]:
        return [self._files[position] for position in islice(self.positions(key), most)]


class _Spelling:
    """The files, indexed by one way of writing their paths."""

    def __init__(self, files: Sequence[Entry], prefix: str, spell: Callable[[str], str]) -> None:
        self._files, self._start, self._spell = files, len(prefix), spell

    @cached_property
    def whole(self) -> _Index:
        start, spell = self._start, self._spell
        return _Index(self._files, lambda name: [spell(name[start:])])

    @cached_property
    def _by_tail(self) -> _Index:
        start, spell = self._start, self._spell
        return _Index(self._files, lambda name: _tails(spell(name[start:])))

    def find(self, name: str) -> tuple[list[Entry], str]:
        """The matching files, and the leading folders that were ignored to make the match."""
        if files := self.whole.get(name):
            return files, ""
        files = self._by_tail.get(name, 8) + [file for tail in _tails(name) for file in self.whole.get(tail)]
        if len(files) > 1:  # The name of a source folder may tell them apart.
            rooted = [f for f in files if f"/{name}".endswith(self._spell(f"/{f.tree.real.name}/{f.name}"))]
            files = rooted if len(rooted) == 1 else files
        if not files:
            return [], ""
        shorter, longer = sorted([name.split("/"), files[0].name[self._start :].split("/")], key=len)
        return files, "/".join(longer[: len(longer) - len(shorter)])


class Matcher:
    """Matches names to files: exactly, then by the end of the path, then ignoring Unicode form, case and suffix."""

    def __init__(self, files: Sequence[Entry], prefix: str = "") -> None:
        """`prefix` is a folder that all the files lie in, and from which the labels name them."""
        self.files, self.prefix = files, prefix
        self._exact = _Spelling(files, prefix, str)
        self._loose = _Spelling(files, prefix, _fold)
        self._stems = _Spelling(files, prefix, stem_of)
        self._loose_stems = _Spelling(files, prefix, lambda path: _fold(stem_of(path)))
        self._uploads = _Spelling(files, prefix, _upload_name)
        self._bare_stems = _Spelling(files, "", lambda path: _fold(stem_of(path.rpartition("/")[2])))

    @cached_property
    def _folded_suffixes(self) -> set[str]:
        return {_fold(file.name.removeprefix(stem_of(file.name))) for file in self.files}

    def position(self, file: Entry) -> int:
        """The index of a file in `files`."""
        return next(at for at in self._exact.whole.positions(file.name[len(self.prefix) :]) if self.files[at] == file)

    def find(self, name: object) -> Match:
        if type(name) is int:
            name = str(name)
        if not isinstance(name, str) or len(name) > 4096:  # Longer than any path: embedded data, say.
            return Match([])
        plain = self._find_path(name)
        if "/" not in name or (plain.files and "?d=" not in name):
            return plain
        decoded = self._find_address(name)
        return decoded._replace(is_address=not plain.files) if decoded.files else plain

    def _find_address(self, address: str) -> Match:
        if found := _LOCAL_FILE.search(address):
            match = self._find_path(unquote(found[1]))
            return match if match.files else self._find_path(unquote_plus(found[1]))
        if found := _UPLOAD.search(address):
            prefix, name = found[1] or "", unquote(found[2])
            if prefix and (match := self._find_path(prefix + name)).files:
                return match
            return Match(files) if (files := self._uploads.whole.get(name)) else self._find_path(name)
        found = _ADDRESS.match(address)
        return self._find_path(unquote(found[1])) if found else Match([])

    def _find_path(self, name: str) -> Match:
        if files := self._exact.whole.get(name):
            return Match(files)
        tidy = "/".join(part for part in name.strip().replace("\\", "/").split("/") if part not in ("", "."))
        folded = _fold(tidy)
        last = posixpath.basename(folded)
        # Most values that are tried are plain labels, which must not cost an index for each spelling.
        stems, stem = self._bare_stems.whole, stem_of(last)
        if not (stems.get(last, 1) or (stems.get(stem, 1) and last.removeprefix(stem) in self._folded_suffixes)):
            return Match([])
        attempts = ((self._exact, tidy), (self._loose, folded), (self._stems, tidy), (self._loose_stems, folded))
        for spelling, spelled in attempts:
            files, ignored = spelling.find(spelled)
            if files:
                return Match(files, spelling in (self._exact, self._loose), ignored)
        return Match([])
