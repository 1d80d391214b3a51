"""Code shared by the layouts that have an annotation file for each image: YOLO and Pascal VOC."""

import functools

from chunkstore.datasets import purpose_of
from converters.inputs import Entry, Tree
from converters.layouts.folder_names import are_splits, split_in
from converters.layouts.samples import Samples
from converters.layouts.splits import choose_splits
from converters.report import count_text

MAX_FILE_BYTES = 8 * 1024 * 1024  # Of one image's annotations: a hundred thousand boxes, or more than any has.
PROBED_FILES = 20


def splits_by_folder(images: list[str]) -> dict[str, list[str]]:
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
    found, shared = dict[str, str](), set[str]()
    for split in sorted(choose_splits(splits, into.options, tree), key=lambda split: purpose_of(split) != "train"):
        shared.update(name for name in splits[split] if found.setdefault(name, split) != split)
    if shared:
        into.report.note(
            f"several splits list {count_text(len(shared), 'image')}, such as {Entry(tree, min(shared))}, which is "
            f"stored once, in {found[min(shared)]!r}; --split gives any one split whole"
        )
    return {name: found[name] for name in images if name in found}
