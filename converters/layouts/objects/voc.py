"""Pascal VOC: an XML file for each image, and perhaps SegmentationClass and ImageSets."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from chunkstore.core import DataError, Field, UsageError, listing
from chunkstore.datasets import purpose_of
from converters.inputs import Entry, Input, Tree, stem_of, suffix_of
from converters.labels import Matcher, Record, read_text
from converters.layouts.folder_names import split_folder, split_in
from converters.layouts.objects.files import (
    MAX_FILE_BYTES,
    LineError,
    are_in_class_folders,
    by_folder,
    check_size,
    ending_in,
    folders_of,
    has_other_labels,
    images_in,
    in_splits,
    note_left_out,
)
from converters.layouts.objects.voc_xml import Annotation, parse_annotation
from converters.layouts.samples import Samples
from converters.options import Options

PROBED_FILES = 20

# Folders that lie side by side, and whose files answer to each other by name.
_SISTERS = frozenset({"jpegimages", "pngimages", "images", "annotations", "labels", "segmentationclass"})


def _key(name: str) -> str:
    """What an image, its XML file and its mask have in common."""
    return "/".join(part for part in stem_of(name).split("/") if part.lower() not in _SISTERS)


def _is_in(name: str, folder: str) -> bool:
    return f"/{folder}" in f"/{posixpath.dirname(name).lower()}/"


class _Files(NamedTuple):
    images: list[str]
    xml: list[str]
    masks: dict[str, str]  # By key.

    @classmethod
    def of(cls, tree: Tree) -> "_Files":
        pictures = images_in(tree)
        return cls(
            [name for name in pictures if not (_is_in(name, "segmentationclass") or _is_in(name, "segmentationobj"))],
            ending_in(tree, [".xml"]),
            {_key(name): name for name in pictures if _is_in(name, "segmentationclass/")},
        )


def suits(given: Input, options: Options) -> bool:
    if (tree := given.tree) is None or not (ending_in(tree, [".xml"]) or any("JPEGImages/" in n for n in tree.names)):
        return False
    if has_other_labels(tree, options):
        return False
    images, xml, masks = _Files.of(tree)
    if any(_key(name) in masks for name in images if _is_in(name, "jpegimages/")):
        return True
    stems, folders = {posixpath.basename(stem_of(name)) for name in images}, set(map(posixpath.dirname, images))
    named = [name for name in xml if posixpath.basename(stem_of(name)) in stems]
    if are_in_class_folders(images):
        named = [name for name in named if folders.isdisjoint(folders_of(name))]
    # Other tools also keep XML files that are named after images. A faulty one of ours is reported when it is read.
    return any(_may_be_voc(Entry(tree, name)) for name in named[:PROBED_FILES]) or any(
        _is_in(name, "jpegimages/") for name in images if named
    )


def _may_be_voc(file: Entry) -> bool:
    try:
        with file.open() as opened:
            start = opened.read(4096).replace(b"\0", b"")
    except OSError:
        return False
    return b"<annotation>" in start or b"<annotation " in start or b"<!DOCTYPE annotation" in start


def _read(file: Entry, options: Options) -> Annotation | LineError:
    try:
        check_size(file, MAX_FILE_BYTES)
        if options.encoding:
            return parse_annotation(read_text(file, options.encoding))
        with file.open() as opened:
            return parse_annotation(opened.read())
    except OSError as error:
        return LineError(None, f"it cannot be read: {error.strerror}")
    except LineError as error:
        return LineError(error.line, error.reason)  # Without its traceback's memory.


def add(inputs: Sequence[Input], into: Samples) -> None:
    into.options.refuse(
        ["mask", "path_key", "group_rows", "rle", "slices"], "does not apply to labels in Pascal VOC's format"
    )
    trees, first = [(each.tree, _Files.of(each.tree)) for each in inputs if each.tree], len(into.files)
    # Every file is read whatever the split, so that all splits agree on the classes and on where boxes count from.
    read = [{name: _read(Entry(tree, name), into.options) for name in files.xml} for tree, files in trees]
    sound = [[each for each in found.values() if isinstance(each, Annotation)] for found in read]
    everything = [each for found in sound for annotation in found for each in annotation.objects]
    usual = {key: value for key, value in {"occluded": 0, "pose": "Unspecified"}.items() if _any_has(everything, key)}
    for each in everything:
        each |= usual | each
    for (tree, files), found in zip(trees, read, strict=True):
        _to_boxes(tree, found, into)
        _add_tree(tree, files, found, into)
    if "mask" in into.roles and (bare := next((file for file in into.files if file not in into.sets), None)):
        raise DataError(f"{bare.tree} has no masks, and another SOURCE has; pass --drop mask, or convert them apart")
    if any(read) and len(into.files) > first:
        into.categories = into.categories or {}
        into.targets.fields = {"boxes": Field("float64", (4,))} | {
            key: Field("json" if key == "pose" else "int64") for key in ("labels", "difficult", "truncated", *usual)
        }


def _any_has(objects: list[Record], key: str) -> bool:
    return any(key in each for each in objects)


def _to_boxes(tree: Tree, read: dict[str, Annotation | LineError], into: Samples) -> None:
    """VOC numbers pixels from 1 and includes both ends. Many tools write edges from 0 instead."""
    sound = {name: each for name, each in read.items() if isinstance(each, Annotation)}
    telling = (
        f"{Entry(tree, name)} has the corner {corner:g}"
        for name, annotation in sound.items()
        for each in annotation.objects
        for corner in each["boxes"]
        # The challenge's own files count from 1 by definition.
        if corner <= 0 or not (corner.is_integer() or annotation.is_official)
    )
    if sign := next(telling, None):
        into.report.note(f"{sign}, so all boxes are read as edges from 0, and not as Pascal VOC's pixels from 1")
    shift = 0 if sign else 1
    for each in (each for annotation in sound.values() for each in annotation.objects):
        left, top, right, bottom = each["boxes"]
        each["boxes"] = [left - shift, top - shift, right - left + shift, bottom - top + shift]
    if unread := sorted({f"<{tag:.60}>" for annotation in sound.values() for tag in annotation.unread}):
        into.report.note(f"{tree}: left out {listing(unread)} within objects")


def _paired(tree: Tree, images: list[str], read: dict[str, Annotation | LineError], into: Samples) -> dict[str, str]:
    """For each image, its XML file. That is told by the file's own name first, since <filename> is often stale."""
    by_key: dict[str, list[str]] = {}
    for name in images:
        by_key.setdefault(_key(name), []).append(name)
    matcher, paired = Matcher([Entry(tree, name) for name in images]), dict[str, str]()
    for name, annotation in read.items():
        file, said = Entry(tree, name), annotation.filename if isinstance(annotation, Annotation) else ""
        found = by_key.get(_key(name)) or [
            each.name for each in matcher.find(posixpath.basename(stem_of(name))).files or matcher.find(said).files
        ]
        if len(found) > 1:
            found = [each for each in found if posixpath.basename(each) == said] or found
        if len(found) > 1:
            raise DataError(f"{file} could be of {listing(found)}; give the images different names")
        if found and paired.setdefault(found[0], name) != name:
            raise DataError(f"{file} and {paired[found[0]]} are both of {found[0]}; remove one")
        if not found and isinstance(annotation, Annotation):
            into.reject(name, "there is no image of that name", file)
        elif not found and _is_in(name, "annotations/"):
            assert isinstance(annotation, LineError)
            annotation.reject(file, file, into)
    return paired


def _image_sets(tree: Tree) -> dict[str, list[str]]:
    """The files that a value of --split stands for: train is Main/train, or else Segmentation/train."""
    sets: dict[str, list[str]] = {}
    for name in (name for name in tree.names if suffix_of(name) == ".txt" and _is_in(name, "imagesets/")):
        sets.setdefault(stem_of(name[name.lower().rindex("imagesets/") + len("imagesets/") :]), []).append(name)
    for task in ("Main/", "Segmentation/"):
        sets = {key.removeprefix(task): names for key, names in sets.items() if key.startswith(task)} | sets
    return sets


def _wanted_set(tree: Tree, sets: dict[str, list[str]], split: str) -> list[str]:
    wanted = split.replace("\\", "/")
    if (names := sets.get(wanted) or {key.lower(): each for key, each in sets.items()}.get(wanted.lower())) is None:
        known = sorted(sets, key=lambda key: ("_" in key, "/" in key, key))
        raise UsageError(f"{tree} has no split {wanted!r}; its ImageSets are {listing(known, 12)}")
    return names


def _published_splits(tree: Tree, images: list[str], sets: dict[str, list[str]], into: Samples) -> dict[str, list[str]]:
    """`trainval` keeps only the images that `train` and `val` lack. Lists for one class are no splits."""
    splits = {key: _listed(tree, images, names, into) for key, names in sets.items() if split_in(key) == key}
    if "trainval" in splits:
        both = splits.pop("trainval")
        others = {name for names in splits.values() for name in names}
        splits["trainval"] = [name for name in both if name not in others]
    return {key: names for key, names in splits.items() if names}


def _listed(tree: Tree, images: list[str], names: list[str], into: Samples, must_exist: bool = False) -> list[str]:
    """The images that the files `names` list."""
    by_key, listed = {_key(name): name for name in images}, set()
    for file in (Entry(tree, name) for name in names):
        root = file.name[: file.name.lower().rindex("imagesets/")]
        for number, line in enumerate(read_text(file, into.options.encoding).splitlines(), start=1):
            name, (before, _, mark) = line.strip().replace("\\", "/"), line.strip().rpartition(" ")
            if _key(f"{root}{name}.") not in by_key and mark in ("-1", "0", "1"):  # A list for one class.
                name = "" if mark == "-1" else before.strip()
            if image := by_key.get(_key(f"{root}{name}.")) or by_key.get(_key(root + name)):
                listed.add(image)
            elif name and must_exist:
                LineError(number, f"there is no image {name[:300]!r}").reject(Entry(tree, name[:300]), file, into)
    return [name for name in images if name in listed]


def _add_tree(tree: Tree, files: _Files, read: dict[str, Annotation | LineError], into: Samples) -> None:
    paired, sets, images = _paired(tree, files.images, read, into), _image_sets(tree), files.images
    splits = _published_splits(tree, images, sets, into) or by_folder(images)
    _keep_classes(tree, {name: read[file] for name, file in paired.items()}, splits, into)
    if is_listed := bool(sets) and into.options.split is not None:
        images = _listed(tree, images, _wanted_set(tree, sets, into.options.split or ""), into, must_exist=True)
        splits = {into.options.split or "": images}
    labelled = [name for name in images if name in paired or (not read and _key(name) in files.masks)]
    kept = in_splits(tree, labelled, splits if sets else by_folder(labelled), into)
    if into.options.split is None:  # An image that no list names is of no split.
        kept = {name: kept.get(name, "") for name in labelled}
    if is_listed or into.options.split is None:
        note_left_out(tree, set(images) - set(labelled), "with no label", into)
    masks = _masks(tree, files.masks, list(kept), sets, into)
    others = set(images_in(tree)).difference(files.images, files.masks.values())
    note_left_out(tree, others, "of segmentations that are not SegmentationClass", into)
    for name, split in kept.items():
        image, annotation = Entry(tree, name), read.get(paired.get(name, ""))
        if isinstance(annotation, LineError):
            annotation.reject(image, Entry(tree, paired[name]), into)
        elif masks and _key(name) not in masks:
            into.reject(name, "it has no mask in SegmentationClass (--drop mask stores none)", image)
        else:
            record = dict(annotation.size if annotation else {})
            if masks:
                into.sets[image] = {"image": (name,), "mask": (masks[_key(name)],)}
            elif "mask" in into.options.drop and files.masks:
                record["mask"] = None  # For --drop to find.
            into.add(image, record, annotation.objects if annotation else None, split)


def _keep_classes(
    tree: Tree, read: dict[str, Annotation | LineError], splits: dict[str, list[str]], into: Samples
) -> None:
    """`read` is by image. Whichever split is converted, the classes are those of all."""
    training = next((set(names) for key, names in splits.items() if purpose_of(key) == "train"), set())
    own = split_folder(tree) if not splits else None
    for name, annotation in read.items():
        if isinstance(annotation, Annotation):
            into.add_classes(annotation.objects, "train" if name in training else own)


def _masks(
    tree: Tree, masks: dict[str, str], images: list[str], sets: dict[str, list[str]], into: Samples
) -> dict[str, str]:
    if not masks or "mask" in into.options.drop:
        return {}
    count, parts = sum(_key(name) in masks for name in images), [key for key in sets if key.startswith("Segmentation/")]
    if count < len(images) and parts and into.options.split not in parts:
        into.report.note(
            f"{tree}: only {count:,} of {len(images):,} images have masks, so none is stored; "
            f"pass --split with {listing(parts)} for those that do"
        )
        return {}
    into.roles["mask"] = "mask"
    return masks
