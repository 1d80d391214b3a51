"""Pascal VOC: an XML file for each image, and perhaps SegmentationClass and ImageSets."""

import contextlib
import posixpath
import re
from collections.abc import Iterator, Sequence

from chunkstore.core import DataError, Field, UsageError, itemize
from chunkstore.datasets import purpose_of
from converters.inputs import Entry, Tree, stem_of
from converters.labels import Matcher, read_bytes, read_text
from converters.layouts.folder_names import split_folder, split_in
from converters.layouts.objects.files import MAX_FILE_BYTES, PROBED_FILES, in_splits, splits_by_folder
from converters.layouts.objects.voc_xml import Annotation, parse_annotation
from converters.layouts.samples import Samples
from converters.layouts.source import Confidence, Reading, Source

Annotations = dict[str, Annotation | str]  # By file, what it holds or what is wrong with it.

# Sibling folders in which an image, its XML file and its mask have the same stem.
_SIBLING_FOLDERS = frozenset({"jpegimages", "pngimages", "images", "annotations", "labels", "segmentationclass"})
_DEFAULTS = {"occluded": 0, "pose": "Unspecified"}  # For the objects that lack what others have.


def _key(name: str) -> str:
    """A path without its suffix and sibling folder, which is the same for an image, its XML file and its mask."""
    return "/".join(part for part in stem_of(name).split("/") if part.lower() not in _SIBLING_FOLDERS)


def _is_in(name: str, folder: str) -> bool:
    return f"/{folder}" in f"/{posixpath.dirname(name).lower()}/"


def _images(source: Source) -> list[str]:
    return [
        name for name in source.images if not (_is_in(name, "segmentationclass") or _is_in(name, "segmentationobj"))
    ]


def _masks_by_key(source: Source) -> dict[str, str]:
    return {_key(name): name for name in source.images if _is_in(name, "segmentationclass/")}


def rate(source: Source) -> Iterator[Reading]:
    if source.options.labels is not None or source.options.image:
        return
    named = [name for name in source.ending_in(".xml") if name in source.named_after_images]
    folders = {name for folder in source.folders for name in folder.lower().split("/")}
    if "jpegimages" in folders and (named or "segmentationclass" in folders):
        yield Reading(source, "voc", Confidence.ANNOTATED, "Pascal VOC")
    # Other tools also keep XML files that are named after images. A broken VOC file is reported when it is read.
    elif any(_may_be_voc(Entry(source.tree, name)) for name in named[:PROBED_FILES]):
        is_within_class = source.has_classes and named[0].startswith(tuple(source.folders - {""}))
        yield Reading(source, "voc", Confidence.POSSIBLE if is_within_class else Confidence.ANNOTATED, "Pascal VOC")


def _may_be_voc(file: Entry) -> bool:
    with contextlib.suppress(OSError), file.open() as opened:
        return bool(re.search(rb"<(!DOCTYPE )?annotation[\s>]", opened.read(4096).replace(b"\0", b"")))
    return False


def _read(file: Entry, encoding: str | None) -> Annotation | str:
    try:
        return parse_annotation(read_bytes(file, MAX_FILE_BYTES), encoding, file)
    except DataError as error:
        return str(error)


def add(readings: Sequence[Reading], into: Samples) -> None:
    sources, first, encoding = [each.source for each in readings], len(into.files), into.options.encoding
    # Every file is read whatever the split, so that all splits agree on the classes and on where boxes count from.
    read = [{name: _read(Entry(each.tree, name), encoding) for name in each.ending_in(".xml")} for each in sources]
    objects = [one for found in read for each in found.values() if isinstance(each, Annotation) for one in each.objects]
    usual = {key: value for key, value in _DEFAULTS.items() if any(key in each for each in objects)}
    for each in objects:
        each |= usual | each
    for source, found in zip(sources, read, strict=True):
        _to_boxes(source.tree, found, into)
        _add_source(source, found, into)
    if any(read) and len(into.files) > first:
        into.categories = into.categories or {}
        into.targets.fields = {"boxes": Field("float64", (4,))} | {
            key: Field("json" if key == "pose" else "int64") for key in ("labels", "difficult", "truncated", *usual)
        }


def _to_boxes(tree: Tree, read: Annotations, into: Samples) -> None:
    """Convert corners to x, y, width, height. VOC counts pixels from 1, inclusive; many tools write edges from 0."""
    good = {name: each for name, each in read.items() if isinstance(each, Annotation)}
    telling = (
        f"{Entry(tree, name)} has the corner {corner:g}"
        for name, annotation in good.items()
        for each in annotation.objects
        for corner in each["boxes"]
        # The challenge's own files count from 1 by definition.
        if corner <= 0 or not (corner.is_integer() or annotation.is_official)
    )
    if sign := next(telling, None):
        into.report.note(f"{sign}, so all boxes are read as edges from 0, and not as Pascal VOC's pixels from 1")
    shift = 0 if sign else 1
    for each in (each for annotation in good.values() for each in annotation.objects):
        left, top, right, bottom = each["boxes"]
        each["boxes"] = [left - shift, top - shift, right - left + shift, bottom - top + shift]
    if unread := sorted({f"<{tag:.60}>" for annotation in good.values() for tag in annotation.unread}):
        into.report.note(f"{tree}: left out {itemize(unread)} within objects")


def _find_pairs(tree: Tree, images: list[str], read: Annotations, into: Samples) -> dict[str, str]:
    """Map images to their XML files. The XML file's own name is tried first, since <filename> is often stale."""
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
            raise DataError(f"{file} could be of {itemize(found)}; give the images different names")
        if found and paired.setdefault(found[0], name) != name:
            raise DataError(f"{file} and {paired[found[0]]} are both of {found[0]}; remove one")
        if not found and isinstance(annotation, Annotation):
            into.reject(name, "there is no image of that name", file)
        elif not found and _is_in(name, "annotations/"):
            into.reject(name, str(annotation))
    return paired


def _image_sets(source: Source) -> dict[str, list[str]]:
    """The ImageSets files for each value of --split: train is Main/train, or else Segmentation/train."""
    sets: dict[str, list[str]] = {}
    for name in (name for name in source.ending_in(".txt") if _is_in(name, "imagesets/")):
        sets.setdefault(stem_of(name[name.lower().rindex("imagesets/") + len("imagesets/") :]), []).append(name)
    for task in ("Main/", "Segmentation/"):
        sets = {key.removeprefix(task): names for key, names in sets.items() if key.startswith(task)} | sets
    return sets


def _wanted_set(tree: Tree, sets: dict[str, list[str]], split: str) -> list[str]:
    wanted = split.replace("\\", "/")
    if (names := sets.get(wanted) or {key.lower(): each for key, each in sets.items()}.get(wanted.lower())) is None:
        known = sorted(sets, key=lambda key: ("_" in key, "/" in key, key))
        raise UsageError(f"{tree} has no split {wanted!r}; its ImageSets are {itemize(known, 12)}")
    return names


def _published_splits(tree: Tree, images: list[str], sets: dict[str, list[str]], into: Samples) -> dict[str, list[str]]:
    """The images of each split in ImageSets. `trainval` keeps only the images that no other split lists."""
    splits = {key: _list(tree, images, names, into) for key, names in sets.items() if split_in(key) == key}
    if "trainval" in splits:
        both = splits.pop("trainval")
        others = {name for names in splits.values() for name in names}
        splits["trainval"] = [name for name in both if name not in others]
    return {key: names for key, names in splits.items() if names}


def _list(tree: Tree, images: list[str], names: list[str], into: Samples, must_exist: bool = False) -> list[str]:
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
                into.reject(name[:300], f"{file}, line {number}: there is no image {name[:300]!r}")
    return [name for name in images if name in listed]


def _add_source(source: Source, read: Annotations, into: Samples) -> None:
    tree, images, all_masks = source.tree, _images(source), _masks_by_key(source)
    paired, sets = _find_pairs(tree, images, read, into), _image_sets(source)
    others = [Entry(tree, name) for name in sorted({*source.images}.difference(images, all_masks.values()))]
    splits = _published_splits(tree, images, sets, into) or splits_by_folder(images)
    _keep_classes(tree, {name: read[file] for name, file in paired.items()}, splits, into)
    if is_listed := bool(sets) and into.options.split is not None:
        images = _list(tree, images, _wanted_set(tree, sets, into.options.split or ""), into, must_exist=True)
        splits = {into.options.split or "": images}
    labelled = [name for name in images if name in paired or (not read and _key(name) in all_masks)]
    kept = in_splits(tree, labelled, splits if sets else splits_by_folder(labelled), into)
    if into.options.split is None:  # An image that no list names is of no split.
        kept = {name: kept.get(name, "") for name in labelled}
    if is_listed or into.options.split is None:
        into.note_left_out([Entry(tree, name) for name in sorted({*images} - {*labelled})], "with no label")
    masks = _masks(tree, all_masks, list(kept), sets, into)
    into.note_left_out(others, "of segmentations that are not SegmentationClass")
    for name, split in kept.items():
        image, annotation = Entry(tree, name), read.get(paired.get(name, ""))
        if isinstance(annotation, str):
            into.reject(name, annotation)
        elif masks and _key(name) not in masks:
            into.reject(name, "it has no mask in SegmentationClass (--drop mask stores none)", image)
        else:
            record = dict(annotation.size if annotation else {})
            if masks:
                into.sets[image] = {"image": (name,), "mask": (masks[_key(name)],)}
            elif "mask" in into.options.drop and all_masks:
                record["mask"] = None  # So that --drop finds its key.
            into.add(image, record, annotation.objects if annotation else None, split)


def _keep_classes(tree: Tree, read: Annotations, splits: dict[str, list[str]], into: Samples) -> None:
    """Record the classes of every split, whichever one is converted. `read` is keyed by image."""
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
            f"pass --split with {itemize(parts)} for those that do"
        )
        return {}
    into.roles["mask"] = "mask"
    return masks
