"""Finding what a YOLO .yaml names, though its paths were written on another machine."""

import posixpath
from collections.abc import Collection, Iterator

from chunkstore.core import DataError, itemize
from chunkstore.datasets import SPLIT_NAMES
from converters.inputs import Entry, Tree, local, suffix_of
from converters.labels import read_text
from converters.layouts.folder_names import purpose_in
from converters.layouts.objects.yolo_settings import Settings
from converters.layouts.samples import Samples

MAX_DEPTH = 64
VALIDATION_NAMES = ("val", "valid", "validation")


def _normalise(path: str) -> str:
    return posixpath.normpath(path.strip().replace("\\", "/"))


def _spellings(target: str, root: str) -> Iterator[str]:
    """Yield paths to try, in order: under the root, as written, without leading folders, and with val for valid."""
    parts = _normalise(target).split("/")
    tails = [parts[start:] for start in range(1, min(len(parts), MAX_DEPTH))]
    if tails[-1:] == [["images"]] and parts[-2].lower() in SPLIT_NAMES:  # Alone, that is every split's folder.
        tails.pop()
    yield _normalise(posixpath.join(_normalise(root), *parts) if parts[0] else target)
    yield from ("/".join(each) for each in (parts, *tails))
    for other in VALIDATION_NAMES:
        for each in (parts, *tails):
            yield "/".join(other if part in VALIDATION_NAMES else part for part in each)


def root_of(settings: Settings, split: str | None) -> Tree:
    """The folder on disk that holds the images and labels of a .yaml that was given as SOURCE."""
    assert settings.file is not None
    home = settings.file.tree

    def locate(name: str) -> str | None:
        path = _normalise((home.absolute / name).as_posix())
        try:
            return path if local(path) else None
        except OSError:  # Another user's home folder, say.
            return None

    base = locate(_normalise(settings.root)) or _normalise(home.absolute.as_posix())
    targets = settings.splits.get(split or "") or [target for each in settings.splits.values() for target in each]
    found = [path for target in targets if (path := next(filter(None, map(locate, _spellings(target, base))), None))]
    if not all(f"{path}/".startswith(f"{base}/") for path in found):
        # The labels lie beside the last folder called images.
        roots = [f"{path}/".rpartition("/images/")[0] or posixpath.dirname(path) for path in found]
        base = posixpath.commonpath(roots)
        if base == "/" or any(root.count("/") > base.count("/") + 2 for root in roots):
            raise DataError(
                f"the folders of {settings.file} lie far apart ({itemize(found)}); "
                "convert one with --split, and add each other with --split and --append"
            )
    root = home if base == _normalise(home.absolute.as_posix()) else local(base)
    return root if isinstance(root, Tree) else home


class _Finder:
    def __init__(self, tree: Tree, images: list[str], settings: Settings) -> None:
        self._tree, self._images, self._settings = tree, images, settings
        self._files = set(tree.names)
        folders = [folder.split("/") for folder in set(map(posixpath.dirname, images))]
        self._folders = {"/".join(parts[:end]) or "." for parts in folders for end in range(len(parts) + 1)}

    def _first(self, target: str, root: str, among: set[str]) -> str | None:
        own = f"{self._tree.real.name}/"  # SOURCE may be one of the folders that the path goes through.
        for name in _spellings(target, root):
            for each in (name, f"{name}/".removeprefix(own).rstrip("/") or "."):
                if each in among:
                    return each
        return None

    def images_at(self, target: str, into: Samples) -> list[str] | None:
        if suffix_of(target) != ".txt":
            folder = self._first(target, self._settings.root, self._folders)
            prefix = f"{folder}/".removeprefix("./")
            return [name for name in self._images if name.startswith(prefix)] if folder else None
        if (name := self._first(target, self._settings.root, self._files)) is None:
            return None
        file, images, found = Entry(self._tree, name), set(self._images), []
        for number, line in enumerate(read_text(file, into.options.encoding).splitlines(), start=1):
            if line.strip() and (image := len(line) < 4096 and self._first(line, posixpath.dirname(name), images)):
                found.append(image)
            elif line.strip():
                into.reject(line.strip()[:300], f"{file}, line {number}: there is no image {line.strip()[:300]!r}")
        return found


def listed_splits(
    tree: Tree, images: list[str], labelled: Collection[str], settings: Settings, into: Samples
) -> dict[str, list[str]]:
    """The images of each split that the settings name. It is empty if they name none."""
    asked = into.options.split
    finder, splits, absent = _Finder(tree, images, settings), dict[str, list[str]](), []
    for split, targets in settings.splits.items():
        if asked in settings.splits and split != asked:  # A fault in another split stops nothing.
            continue
        for target in targets:
            if (found := finder.images_at(target, into)) is None:
                absent.append(f"{split}: {target:.200}")
            else:
                splits.setdefault(split, []).extend(found)
    # A split that was not downloaded is no fault. One whose images lie elsewhere is.
    unlisted = set(labelled).difference(*splits.values()) if absent and asked is None else ()
    lacking = {None, *map(purpose_in, settings.splits.keys() - splits.keys())}
    if absent and (not splits or any(purpose_in(posixpath.dirname(name)) in lacking for name in unlisted)):
        raise DataError(f"{settings.file} names {itemize(absent)}, and {tree} has no images there; correct its paths")
    if absent and asked in (None, *settings.splits):
        into.report.note(f"{settings.file} names {itemize(absent)}, and {tree} has no images there")
    return splits
