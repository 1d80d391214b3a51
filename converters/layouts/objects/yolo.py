"""YOLO: a text file of boxes, polygons or poses for each image, and a .yaml that names the classes and the splits."""

import posixpath
import re
from collections.abc import Sequence

from chunkstore.core import DataError, Field, listing
from converters.inputs import Entry, Input, Tree, local, stem_of, suffix_of
from converters.labels import Record, read_classes, read_text
from converters.layouts.objects.files import (
    MAX_FILE_BYTES,
    LineError,
    are_in_class_folders,
    by_folder,
    check_size,
    ending_in,
    has_other_labels,
    images_in,
    in_splits,
    name_classes,
    note_left_out,
)
from converters.layouts.objects.yolo_paths import listed_splits, root_of
from converters.layouts.objects.yolo_rows import looks_like_rows, parse_rows
from converters.layouts.objects.yolo_settings import MAX_YAML_BYTES, Settings, read_settings
from converters.layouts.samples import Samples
from converters.options import Options

YAML_SUFFIXES = (".yaml", ".yml")
USUAL_YAML_STEMS = ("data", "dataset")
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
PROBED_FILES = 20


def label_name(image: str) -> str:
    """The last folder called images becomes labels. Without one, the file lies beside its image."""
    before, found, after = f"/{stem_of(image)}.txt".rpartition("/images/")
    return (f"{before}/labels/{after}" if found else after)[1:]


def _label_files(tree: Tree, images: list[str]) -> dict[str, str]:
    """By image. Windows tells no letter case apart, so neither may `Images`, `Labels` or `.TXT`."""
    texts = {name.lower(): name for name in ending_in(tree, [".txt"])}
    exact = set(tree.names)
    found = {}
    for image in images:
        usual, beside = label_name(image), f"{stem_of(image)}.txt"
        if name := usual if usual in exact else texts.get(label_name(image.lower())) or texts.get(beside.lower()):
            found[image] = name
    return found


def suits(given: Input, options: Options) -> bool:
    if given.tree is None:
        return given.entry is not None and suffix_of(given.entry.name) in YAML_SUFFIXES
    if suffix_of(options.labels or "") in YAML_SUFFIXES:
        return True
    tree = given.tree
    if not ending_in(tree, [".txt"]) or has_other_labels(tree, options):
        return False
    if not (labels := _label_files(tree, images_in(tree))):
        return False
    try:
        is_named = bool(_name_files(tree) or _own_settings(tree, options))
    except DataError:  # It is reported when the labels are read.
        is_named = True
    is_beside = all(posixpath.dirname(image) == posixpath.dirname(name) for image, name in labels.items())
    if is_beside and (not is_named or are_in_class_folders(labels)):
        return False
    # Captions are also kept in text files that are named after their images.
    return (is_named and not is_beside) or _hold_rows(tree, list(labels.values()), options)


def _hold_rows(tree: Tree, names: list[str], options: Options) -> bool:
    texts = []
    for file in (Entry(tree, name) for name in names[:PROBED_FILES]):
        try:
            check_size(file, MAX_FILE_BYTES)
            texts.append(read_text(file, options.encoding).strip())
        except (LineError, DataError):
            continue
    return bool(texts) and (not any(texts) or any(map(looks_like_rows, filter(None, texts))))


def _own_settings(tree: Tree, options: Options) -> dict[str, Settings]:
    names = [name for name in ending_in(tree, YAML_SUFFIXES) if "/" not in name and _may_be_settings(tree, name)]
    return {name: settings for name in names if (settings := read_settings(Entry(tree, name), options.encoding))}


def _may_be_settings(tree: Tree, name: str) -> bool:
    """A fault in a .yaml that is about something else stops nothing."""
    if stem_of(name) in USUAL_YAML_STEMS:
        return True
    try:
        with tree.open(name) as file:
            return bool(re.search(rb"\b(names|nc)\W?\s*:", file.read(MAX_YAML_BYTES).replace(b"\0", b"")))
    except OSError:
        return True


def _name_files(tree: Tree) -> list[Entry]:
    return [Entry(tree, name) for name in ending_in(tree, NAME_FILES) if posixpath.basename(name) in NAME_FILES]


def add(inputs: Sequence[Input], into: Samples) -> None:
    options, first = into.options, len(into.files)
    options.refuse(
        ["image", "mask", "path_key", "group_rows", "rle", "slices"], "does not apply to labels in YOLO's format"
    )
    fields = into.targets.fields = {"boxes": Field("float64", (4,)), "labels": Field("int64")}
    if options.no_exif:
        into.report.note("with --no-exif, YOLO's fractions are taken to be of the stored pixels, not the upright ones")
    for given in inputs:
        if given.tree is None:
            assert given.entry is not None
            options.refuse(["labels"], f"does not apply to {given.name}, which names the labels itself")
            settings = _required(given.entry, options)
            tree = root_of(settings, options.split)
        else:
            tree, settings = given.tree, _settings_of(given.tree, into)
        _add_tree(tree, settings, into)
        if settings.keypoints:
            fields["keypoints"] = Field("float64", settings.keypoints)
            into.targets.pairs.add(settings.pairs)
    objects = [each for group in into.objects[first:] for each in group]
    if any("segmentation" in each for each in objects):
        for each in objects:
            each.setdefault("segmentation", [])
    into.targets.fractional.update(map(str, into.files[first:]))


def _required(file: Entry, options: Options) -> Settings:
    if (settings := read_settings(file, options.encoding)) is None:
        raise DataError(f"{file} has neither names nor nc, so it does not describe a YOLO data set")
    return settings


def _settings_of(tree: Tree, into: Samples) -> Settings:
    if (given := into.options.labels) is not None:
        if not isinstance(file := tree.find(given) or local(given), Entry):
            raise DataError(f"--labels {given} is neither in {tree} nor in the working folder")
        return _required(file, into.options)
    if len(found := _own_settings(tree, into.options)) < 2:
        return next(iter(found.values()), Settings())
    usual = [name for name in found if stem_of(name) in USUAL_YAML_STEMS]
    if len(usual) != 1:
        raise DataError(f"{tree} has several YOLO .yaml files ({listing(found, 10)}); choose one with --labels")
    others = listing(name for name in found if name != usual[0])
    into.report.note(f"{tree}: read {usual[0]}, and not {others}; see --labels")
    return found[usual[0]]


def _listed_names(tree: Tree, options: Options) -> list[str] | None:
    """From a file of one name a line, or else from --classes."""
    files = _name_files(tree)
    lists = [[line.strip() for line in read_text(file, options.encoding).rstrip().splitlines()] for file in files]
    if other := next((file for file, names in zip(files, lists, strict=True) if names != lists[0]), None):
        raise DataError(f"{files[0]} and {other} list different classes; name the right ones in a .yaml for --labels")
    if lists and lists[0]:
        return lists[0]
    given = {} if options.classes is None else read_classes(options.classes, options.encoding)
    classes = given.get("labels") or next(iter(given.values()), None)
    return list(classes.names) if classes else None


def _add_tree(tree: Tree, settings: Settings, into: Samples) -> None:
    if not (images := images_in(tree)):
        raise DataError(f"{tree} holds no images for {settings.file}; correct its path")
    labels, first = _label_files(tree, images), len(into.files)
    names = settings.names or _listed_names(tree, into.options)
    splits = listed_splits(tree, images, labels, settings, into)
    folders = {posixpath.dirname(name).lower() for name in (*labels, *labels.values())}
    if splits:
        taken, why = {name for each in splits.values() for name in each}, f"that {settings.file} does not name"
    else:
        taken = {name for name in images if "/images/" in f"/{name.lower()}" or _folder(name) in folders} or {*images}
        splits, why = by_folder([name for name in images if name in taken]), "outside the folders that have labels"
    kept = in_splits(tree, [name for name in images if name in taken], splits, into)
    if into.options.split is None:
        note_left_out(tree, set(images) - taken, why, into)
    _check_pairing(tree, list(kept), labels, into)
    lengths = set[int]()
    for name, split in kept.items():
        image, objects = Entry(tree, name), list[Record]()
        if name in labels:
            file = Entry(tree, labels[name])
            try:
                check_size(file, MAX_FILE_BYTES)
                objects = parse_rows(read_text(file, into.options.encoding), len(names or ()), settings.keypoints)
            except LineError as error:
                error.reject(image, file, into)
                continue
        into.add(image, {}, objects, split)
        lengths.update(len(each["segmentation"][0]) + 1 if "segmentation" in each else 5 for each in objects)
    if settings.file is None and len(lengths) == 1 and lengths != {5}:
        raise DataError(
            f"every row of the labels in {tree} has {min(lengths)} numbers, so they may be poses or polygons; add a "
            "data.yaml that has the classes, as in `names: [person]`, and for poses `kpt_shape: [POINTS, 2 or 3]`"
        )
    if names is None:
        count = 1 + max((int(each["labels"]) for group in into.objects[first:] for each in group), default=0)
        names = list(map(str, range(count)))
        into.report.note(f"{tree} has YOLO's labels and no .yaml, so classes are named by number; see --classes")
    name_classes(dict(enumerate(names)), settings.file or tree, into)


def _folder(name: str) -> str:
    return posixpath.dirname(name).lower()


def _stem(name: str) -> str:
    return stem_of(posixpath.basename(name))


def _check_pairing(tree: Tree, images: list[str], labels: dict[str, str], into: Samples) -> None:
    """An image without a file is background, so a file that misses its image would otherwise go unnoticed."""
    folders = {_folder(label_name(name.lower())) for name in images if "/images/" in f"/{name.lower()}"}
    paired = set(labels.values())
    for name in tree.names:
        is_label = suffix_of(name) == ".txt" and posixpath.basename(name) not in NAME_FILES
        if is_label and name not in paired and _folder(name) in folders:
            into.reject(name, "there is no image of that name", Entry(tree, name))
    if bare := sorted(set(map(_folder, images)) - set(map(_folder, labels))):
        stems = {_stem(name) for name in images if _folder(name) in bare}
        for name in ending_in(tree, [".txt"]):
            if name not in paired and _stem(name) in stems and "/labels/" in f"/{name.lower()}":
                usual = next(label_name(image) for image in images if _stem(image) == _stem(name))
                raise DataError(
                    f"{Entry(tree, name)} is named after an image whose labels are sought in {usual}; move it there"
                )
        example = next(name for name in images if _folder(name) == bare[0])
        into.report.note(
            f"{tree}: no image in {listing(folder or '.' for folder in bare)} has a label file, such as "
            f"{label_name(example)}, so all are stored without objects"
        )
