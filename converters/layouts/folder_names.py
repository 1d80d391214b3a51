"""Recognising splits, images and masks by the names of folders and files."""

import re
from collections.abc import Collection

from chunkstore.datasets import SPLIT_NAMES, purpose_of
from converters.inputs import Tree

IMAGE_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages"})

IMAGE_WORD = re.compile(r"(?<![a-z])(?i:images?|imgs?)(?![a-z])")
MASK_WORD = re.compile(
    r"(?:(?<![a-z])(?:masks?|segs?|segmentations?|annotations?|labels?(?:T[rs])?|gt(?:fine|coarse)?|trimaps?)"
    r"|annot|ground[_ -]?truths?)(?![a-z])",
    re.I,
)

_WORD = re.compile(r"[^\W\d_]{3,}")


def split_in(name: str) -> str | None:
    """The split that a path names, as in train-00001.parquet, val/0.tar or Testing."""
    for part in reversed(name.split("/")):
        words = _WORD.findall(part)
        if found := {word for word in words if word.lower() in SPLIT_NAMES} or set(filter(purpose_of, words)):
            return found.pop() if len(found) == 1 else None
    return None


def purpose_in(name: str) -> str | None:
    """The split that a path names, normalised to "train", "val" or "test"."""
    return purpose_of(split_in(name) or "")


def is_image_folder(name: str) -> bool:
    return name.lower() in IMAGE_FOLDERS


def holds_masks(folder: str, siblings: Collection[str]) -> bool:
    """Whether a folder's name says that it holds masks, and is not a class such as `mask` or `Mustang GT`."""
    others = [name for name in siblings if not MASK_WORD.search(name)]
    if not MASK_WORD.search(folder) or any(map(IMAGE_WORD.search, others)):
        return bool(MASK_WORD.search(folder))
    rest = MASK_WORD.sub("", folder).strip("_- ")
    return folder.lower() != "mask" and any(name.startswith(rest) for name in others)


def are_splits(folders: Collection[str]) -> bool:
    """Whether these folders are splits. Longer names must differ only in the split, as train2017 and val2017 do.

    Beside two splits or more, a few folders such as `extra` are splits too.
    """
    words = {folder: word for folder in folders if (word := split_in(folder))}
    if any(map(MASK_WORD.search, words.values())):  # As labelsTr is.
        return False
    rests = {folder.replace(word, "") for folder, word in words.items()}
    if len(words) == len(folders) and all(rest.isdecimal() or not rest for rest in rests):
        return bool(folders)
    is_majority = 2 * len(words) > len(folders) or sum(word.lower() in SPLIT_NAMES for word in words.values()) > 1
    return len(rests) == 1 and len(set(map(purpose_of, words.values()))) > 1 and is_majority


def split_folder(tree: Tree) -> str | None:
    """The split that this folder or archive is named after, as in pets/val, val.zip or val/images."""
    path = tree.real
    if is_image_folder(path.name):
        return path.parent.name if path.parent.name.lower() in SPLIT_NAMES else None
    return split_in(path.name)


def names_other_folder(folders: str, tree: Tree, prefix: str) -> bool:
    """Whether the `folders` in a label's path belong to another split, or to a sibling, of the folder `prefix`."""
    theirs, ours = folders.split("/"), list((tree.real / prefix).parts)
    depth = 1
    while theirs and ours and theirs[-1].casefold() == ours[-1].casefold():
        del theirs[-1], ours[-1]
        depth += 1
    if not (theirs and ours) or theirs[-1] == "..":
        return False
    # Far above the images, a folder with a word such as "test" in its name is seldom a split.
    own, other = purpose_in(ours[-1]) if depth == 1 or ours[-1].lower() in SPLIT_NAMES else None, purpose_in(theirs[-1])
    if own and other and own != other:
        return True
    is_copy = ours[-1].startswith((f"{theirs[-1]}_", f"{theirs[-1]}-"))  # As images_small is of images.
    return not is_copy and depth == 1 and isinstance(tree.find(f"{prefix}../{theirs[-1]}"), Tree)
