"""What layouts with a file of annotations for each image have in common."""

import functools
import posixpath
from collections.abc import Collection, Iterable, Mapping

from chunkstore.core import DataError, byte_size
from chunkstore.datasets import SPLIT_NAMES, purpose_of
from chunkstore.formats import SUFFIXES
from converters.inputs import Entry, Tree, stem_of, suffix_of
from converters.layouts.folder_names import are_splits, split_in
from converters.layouts.images import LABEL_SUFFIXES
from converters.layouts.samples import Samples
from converters.layouts.splits import chosen
from converters.options import Options
from converters.report import counted

MAX_FILE_BYTES = 8 * 1024 * 1024  # Of one image's annotations: a hundred thousand boxes, or more than any has.
VALIDATION_NAMES = ("val", "valid", "validation")
_PLAIN_FOLDERS = frozenset({"", "images", "jpegimages", "data", "obj_train_data", *SPLIT_NAMES})


class LineError(Exception):
    """A fault in one image's annotations, which --skip-bad can leave out."""

    def __init__(self, line: int | None, reason: str) -> None:
        super().__init__(reason)
        self.line, self.reason = line, reason

    def reject(self, image: Entry, file: Entry, into: Samples) -> None:
        line = f", line {self.line}" * bool(self.line)
        if into.options.skip_bad:
            into.reject(image.name, f"{file.name}{line}: {self.reason}", file)
        else:
            into.reject(image.name, self.reason, f"{file}{line}")


def folders_of(name: str) -> list[str]:
    """Those that a file lies in, the outermost first."""
    parts = name.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]


def images_in(tree: Tree) -> list[str]:
    return ending_in(tree, SUFFIXES)


def ending_in(tree: Tree, suffixes: Iterable[str]) -> list[str]:
    endings = tuple(suffixes)  # Every folder is looked through, and `suffix_of` would take several times as long.
    return [name for name in tree.names if name.lower().endswith(endings)]


def check_size(file: Entry, limit: int) -> None:
    try:
        size = file.stat()[0]
    except OSError as error:
        raise LineError(None, f"it cannot be read: {error.strerror}") from None
    if size > limit:
        raise LineError(None, f"it takes {byte_size(size)}, and the limit is {byte_size(limit)}")


def has_other_labels(tree: Tree, options: Options) -> bool:
    """Whether the options, a label file at the top or JSON files beside the images say what the labels are."""
    if options.labels is not None or options.image:
        return True
    files = ending_in(tree, LABEL_SUFFIXES)
    # Label Studio puts a notes.json, which names no image, beside its YOLO files.
    if any("/" not in name or _is_at_top_of_split(name) for name in files if name != "notes.json"):
        return True
    stems = {stem_of(name) for name in files if suffix_of(name) == ".json"}
    return bool(stems) and any(name in stems or stem_of(name) in stems for name in images_in(tree))


def _is_at_top_of_split(name: str) -> bool:
    return posixpath.dirname(name).lower() in SPLIT_NAMES


def are_in_class_folders(images: Iterable[str]) -> bool:
    return any(part.lower() not in _PLAIN_FOLDERS for name in images for part in name.split("/")[:-1])


def by_folder(images: list[str]) -> dict[str, list[str]]:
    """The images of each split, if every one lies in a folder such as train."""
    splits: dict[str, list[str]] = {}
    is_split = functools.cache(split_in)
    for name in images:
        if not (split := next((part for part in name.split("/")[:-1] if is_split(part)), None)):
            return {}
        splits.setdefault(split, []).append(name)
    return splits if are_splits(splits) else {}


def in_splits(tree: Tree, images: list[str], splits: dict[str, list[str]], into: Samples) -> dict[str, str | None]:
    """The images that --split asks for, each with its split."""
    if not splits:
        return dict.fromkeys(images)
    if (wanted := into.options.split) in VALIDATION_NAMES and wanted not in splits:  # The key val, the folder valid.
        splits = {wanted if key in VALIDATION_NAMES else key: names for key, names in splits.items()}
    found, shared = dict[str, str](), set[str]()
    for split in sorted(chosen(splits, into.options, tree), key=lambda split: purpose_of(split) != "train"):
        shared.update(name for name in splits[split] if found.setdefault(name, split) != split)
    if shared:
        into.report.note(
            f"several splits list {counted(len(shared), 'image')}, such as {Entry(tree, min(shared))}, which is "
            f"stored once, in {found[min(shared)]!r}; --split gives any one split whole"
        )
    return {name: found[name] for name in images if name in found}


def name_classes(names: Mapping[int, str], where: object, into: Samples) -> None:
    known = into.categories = into.categories or {}
    for number, name in names.items():
        if known.setdefault(number, name) != name:
            raise DataError(
                f"{where}: class {number} is {name!r}, and {known[number]!r} in an earlier SOURCE; "
                "add this one with --append, which matches classes by name"
            )


def note_left_out(tree: Tree, images: Collection[str], why: str, into: Samples) -> None:
    if images:
        into.report.note(f"left out {counted(len(images), 'image')} {why}, such as {Entry(tree, min(images))}")
