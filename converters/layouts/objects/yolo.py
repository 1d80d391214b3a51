"""YOLO: a text file of boxes, polygons or poses for each image, and a .yaml that names the classes and the splits."""

import contextlib
import posixpath
import re
from collections.abc import Iterator, Sequence

from chunkstore.core import DataError, Field, itemize
from converters.inputs import Entry, Tree, stem_of, suffix_of
from converters.labels import Record, read_bytes, read_classes, read_text
from converters.layouts.objects.files import MAX_FILE_BYTES, PROBED_FILES, in_splits, splits_by_folder
from converters.layouts.objects.yolo_paths import listed_splits, root_of
from converters.layouts.objects.yolo_rows import looks_like_rows, parse_rows
from converters.layouts.objects.yolo_settings import Settings, read_settings
from converters.layouts.samples import Samples
from converters.layouts.source import Confidence, Reading, Source
from converters.layouts.tables.finding import YAML_SUFFIXES

USUAL_YAML_STEMS = ("data", "dataset")
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")

_CLASS_KEY = re.compile(rb"\b(names|nc)\W?\s*:")


def label_name(image: str) -> str:
    """An image's label file: its path with the last `images` folder changed to `labels`, or else beside it."""
    before, found, after = f"/{stem_of(image)}.txt".rpartition("/images/")
    return (f"{before}/labels/{after}" if found else after)[1:]


def _label_files(source: Source) -> dict[str, str]:
    """Map images to their label files. Letter case is ignored, since data sets made on Windows mix it."""
    exact = set(source.ending_in(".txt"))
    texts, found = {name.lower(): name for name in exact}, {}
    for image in source.images if texts else ():
        usual, beside = label_name(image), f"{stem_of(image)}.txt"
        if name := usual if usual in exact else texts.get(label_name(image.lower())) or texts.get(beside.lower()):
            found[image] = name
    return found


def rate(source: Source) -> Iterator[Reading]:
    options = source.options
    if source.suffix in YAML_SUFFIXES or (source.images and suffix_of(options.labels or "") in YAML_SUFFIXES):
        yield Reading(source, "yolo", Confidence.STATED, "YOLO's labels")
    elif options.labels is None and not options.image and (labels := _label_files(source)):
        is_beside = all(posixpath.dirname(image) == posixpath.dirname(name) for image, name in labels.items())
        texts = []
        for name in list(labels.values())[:PROBED_FILES]:
            with contextlib.suppress(DataError):  # It is reported when the labels are read.
                texts.append(read_text(Entry(source.tree, name), options.encoding, MAX_FILE_BYTES).strip())
        # Captions are also kept in text files that are named after their images.
        is_named = bool(_name_files(source) or _settings_files(source)) and not (is_beside and any(texts))
        has_rows = any(map(looks_like_rows, filter(None, texts)))
        is_sure = (is_named or has_rows) and not (is_beside and source.has_classes)
        yield Reading(source, "yolo", Confidence.ANNOTATED if is_sure else Confidence.POSSIBLE, "YOLO's labels")


def _settings_files(source: Source) -> list[Entry]:
    """The YOLO .yaml files above the images. Other YAML files are not parsed, so a broken one does no harm."""
    names = [name for name in source.ending_in(*YAML_SUFFIXES) if source.root.startswith(name[: name.rfind("/") + 1])]
    files = [Entry(source.tree, name) for name in names]
    return [
        f for f in files if _stem(f.name) in USUAL_YAML_STEMS or _CLASS_KEY.search(read_bytes(f).replace(b"\0", b""))
    ]


def _name_files(source: Source) -> list[Entry]:
    return [Entry(source.tree, name) for name in source.others if posixpath.basename(name) in NAME_FILES]


def add(readings: Sequence[Reading], into: Samples) -> None:
    options, first = into.options, len(into.files)
    fields = into.targets.fields = {"boxes": Field("float64", (4,)), "labels": Field("int64")}
    if options.no_exif:
        into.report.note("with --no-exif, YOLO's fractions are taken to be of the stored pixels, not the upright ones")
    for source in (each.source for each in readings):
        if source.given.entry:
            options.refuse(["labels"], f"does not apply to {source}, which names the labels itself")
            settings = read_settings(source.given.entry, options.encoding)
            source = Source.of(source.given._replace(tree=root_of(settings, options.split), entry=None), options)
        else:
            settings = _settings_of(source, into)
        _add_source(source, settings, into)
        if settings.keypoints:
            fields["keypoints"] = Field("float64", settings.keypoints)
            into.targets.pairs.add(settings.pairs)
    objects = [each for group in into.objects[first:] for each in group]
    if any("segmentation" in each for each in objects):
        for each in objects:
            each.setdefault("segmentation", [])
    into.targets.fractional.update(map(str, into.files[first:]))


def _settings_of(source: Source, into: Samples) -> Settings:
    if (given := into.options.labels) is not None:
        if not isinstance(file := source.find(given), Entry):
            raise DataError(f"--labels {given} is neither in {source} nor in the working folder")
        return read_settings(file, into.options.encoding)
    files = _settings_files(source)
    usual = [file for file in files if _stem(file.name) in USUAL_YAML_STEMS] or files
    if len(usual) > 1:
        raise DataError(f"{source} has several YOLO .yaml files ({itemize(files, 10)}); choose one with --labels")
    if others := [file.name for file in files if file not in usual]:
        into.report.note(f"{source}: read {usual[0].name}, and not {itemize(others)}; see --labels")
    return read_settings(usual[0], into.options.encoding) if usual else Settings()


def _listed_names(source: Source) -> list[str] | None:
    """Class names from a file such as classes.txt, or else from --classes."""
    files, options = _name_files(source), source.options
    lists = [[line.strip() for line in read_text(file, options.encoding).rstrip().splitlines()] for file in files]
    if other := next((file for file, names in zip(files, lists, strict=True) if names != lists[0]), None):
        raise DataError(f"{files[0]} and {other} list different classes; name the right ones in a .yaml for --labels")
    if lists and lists[0]:
        return lists[0]
    given = {} if options.classes is None else read_classes(options.classes, options.encoding)
    classes = given.get("labels") or next(iter(given.values()), None)
    return list(classes.names) if classes else None


def _add_source(source: Source, settings: Settings, into: Samples) -> None:
    tree, images = source.tree, source.images
    if not images:
        raise DataError(f"{tree} holds no images for {settings.file}; correct its path")
    labels, first = _label_files(source), len(into.files)
    names = settings.names or _listed_names(source)
    splits = listed_splits(tree, images, labels, settings, into)
    folders = set(map(_folder, (*labels, *labels.values())))
    if splits:
        taken, why = {name for each in splits.values() for name in each}, f"that {settings.file} does not name"
    else:
        taken = {name for name in images if "/images/" in f"/{name.lower()}" or _folder(name) in folders} or {*images}
        splits = splits_by_folder([name for name in images if name in taken])
        why = "outside the folders that have labels"
    kept = in_splits(tree, [name for name in images if name in taken], splits, into)
    if into.options.split is None:
        into.note_left_out([Entry(tree, name) for name in images if name not in taken], why)
    _check_pairing(tree, source.ending_in(".txt"), list(kept), labels, into)
    lengths = set[int]()
    for name, split in kept.items():
        objects: list[Record] = []
        try:
            if name in labels:
                file = Entry(tree, labels[name])
                text = read_text(file, into.options.encoding, MAX_FILE_BYTES)
                objects = parse_rows(text, len(names or ()), settings.keypoints, file)
        except DataError as error:
            into.reject(name, str(error))
            continue
        into.add(Entry(tree, name), {}, objects, split)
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
    into.name_categories(enumerate(names), settings.file or tree)


def _folder(name: str) -> str:
    return posixpath.dirname(name).lower()


def _stem(name: str) -> str:
    return stem_of(posixpath.basename(name))


def _check_pairing(tree: Tree, texts: list[str], images: list[str], labels: dict[str, str], into: Samples) -> None:
    """Reject label files that match no image. Otherwise their images would silently be stored as background."""
    folders = {_folder(label_name(name.lower())) for name in images if "/images/" in f"/{name.lower()}"}
    paired = set(labels.values())
    for name in texts:
        if posixpath.basename(name) not in NAME_FILES and name not in paired and _folder(name) in folders:
            into.reject(name, "there is no image of that name", Entry(tree, name))
    if bare := sorted(set(map(_folder, images)) - set(map(_folder, labels))):
        stems = {_stem(name) for name in images if _folder(name) in bare}
        for name in texts:
            if name not in paired and _stem(name) in stems and "/labels/" in f"/{name.lower()}":
                usual = next(label_name(image) for image in images if _stem(image) == _stem(name))
                raise DataError(
                    f"{Entry(tree, name)} is named after an image whose labels are sought in {usual}; move it there"
                )
        example = next(name for name in images if _folder(name) == bare[0])
        into.report.note(
            f"{tree}: no image in {itemize(folder or '.' for folder in bare)} has a label file, such as "
            f"{label_name(example)}, so all are stored without objects"
        )
