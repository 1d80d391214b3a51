"""Refusing a folder of annotation files that no layout understands, which would otherwise be lost in silence."""

import posixpath
from collections.abc import Sequence

from chunkstore.core import DataError
from chunkstore.datasets import SPLIT_NAMES
from converters.inputs import Entry, Input, Tree, stem_of, suffix_of
from converters.layouts.folder_names import IMAGE_FOLDERS
from converters.layouts.objects.files import folders_of, has_other_labels, images_in
from converters.layouts.samples import Samples
from converters.options import Options

_PICTURE_ENDINGS = (".nii", ".nii.gz", ".dcm", ".dicom")  # Pictures themselves, which get a note.


def _sister(tree: Tree) -> tuple[str, str] | None:
    """A folder without images in which most files are named after images, and one of those files."""
    images = images_in(tree)
    if not (others := sorted(name for name in set(tree.names).difference(images) if "/" in name)):
        return None
    taken = {folder for name in set(map(posixpath.dirname, images)) for folder in folders_of(f"{name}/")}
    # Anywhere else, a folder lies within a class folder.
    parents = {posixpath.dirname(each) for each in taken if posixpath.basename(each).lower() in IMAGE_FOLDERS}
    parents |= {"", *(each for each in taken if each.lower() in SPLIT_NAMES)}
    bare: dict[str, list[str]] = {}
    for name in (name for name in others if posixpath.dirname(name) not in taken):
        folder = next((each for each in folders_of(name) if each not in taken), None)
        if folder and posixpath.dirname(folder) in parents:
            bare.setdefault(folder, []).append(name)
    if not bare:
        return None
    known = {spelled for name in map(posixpath.basename, images) for spelled in (name, stem_of(name))}
    for folder, names in bare.items():
        named = [
            name
            for name in names
            if not known.isdisjoint(_stems(posixpath.basename(name))) and not name.lower().endswith(_PICTURE_ENDINGS)
        ]
        if 2 * len(named) >= len(names):
            return folder, named[0]
    return None


def _stems(name: str) -> tuple[str, ...]:
    return name, stem_of(name), stem_of(stem_of(name))


def suits(given: Input, options: Options) -> bool:
    tree = given.tree
    return tree is not None and not has_other_labels(tree, options) and _sister(tree) is not None


def add(inputs: Sequence[Input], into: Samples) -> None:
    tree = inputs[0].tree
    assert tree is not None
    folder, example = _sister(tree) or ("", "")
    as_json = f"--labels {folder} to read them as JSON records, or " * (suffix_of(example) == ".json")
    raise DataError(
        f"the files in {Entry(tree, folder)}, such as {posixpath.basename(example)}, are named after the images, but "
        f"are neither YOLO's nor Pascal VOC's; pass {as_json}--labels none to convert the images without them"
    )
