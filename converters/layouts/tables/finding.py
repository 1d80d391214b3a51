"""Finding the label files of a source."""

import contextlib
import posixpath
import re
from collections.abc import Iterator

from chunkstore.core import DataError
from converters.inputs import Entry, Tree, stem_of, suffix_of
from converters.labels import read_json
from converters.layouts.folder_names import purpose_in
from converters.layouts.folders import matches_patterns
from converters.layouts.source import Confidence, Reading, Source

LABEL_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".xlsx", ".xls", ".ods")
YAML_SUFFIXES = (".yaml", ".yml")
PROBED_FILES, PROBED_BYTES, PROBED_IMAGES = 20, 1024 * 1024, 20_000

_LABEL_TEXT = re.compile(r"(label|annot)[^/]*\.txt$", re.I)
# Not labels: Kaggle's sample submission, Label Studio's list of classes, and Excel's lock file.
_NO_LABELS = re.compile(r"(^|/)(sample[_ -]?submission[^/]*|notes\.json|~\$[^/]*)$", re.I)


def rate(source: Source) -> Iterator[Reading]:
    options, given = source.options, source.options.labels
    if not source.images or given == "none" or suffix_of(given or "") in YAML_SUFFIXES:
        return
    if options.image and not matches_patterns(source):  # The patterns may be for each split's folder.
        return
    if source.labels:
        yield _reading(source, Entry(source.tree, source.labels), Confidence.STATED)
    elif given is None:
        yield from _rate_own_files(source)
    elif found := source.find(given):
        yield _reading(source, found, Confidence.STATED)
    elif not source.split_folders:  # Otherwise each split may have a file of that name.
        raise DataError(f"--labels {given} is neither in {source} nor in the working folder")


def _reading(source: Source, labels: Entry | Tree, confidence: Confidence) -> Reading:
    if isinstance(labels, Tree):
        return Reading(source, "table", confidence, f"images with a JSON file for each in {labels}", labels=labels)
    format, text = ("coco", "COCO, annotated by") if _is_coco(labels) else ("table", "images labelled by")
    flags = ["--labels", labels.name.removeprefix(source.prefix)]
    return Reading(source, format, confidence, f"{text} {labels.name}", flags, labels)


def _rate_own_files(source: Source) -> Iterator[Reading]:
    files, is_divided = find_label_files(source), bool(label_files_by_split(source))
    for name, confidence in files.items():
        yield _reading(source, Entry(source.tree, name), Confidence.POSSIBLE if is_divided else confidence)
    if Confidence.STATED not in files.values() and find_sidecars(source):
        yield Reading(source, "table", Confidence.STATED, "images with a JSON file beside each")


def find_sidecars(source: Source) -> dict[str, str]:
    """For each image that has one, the JSON file beside it: a.json or a.png.json for a.png."""
    documents = {name[:-5]: name for name in source.ending_in(".json")} if source.options.labels is None else {}
    images = [*source.images, *source.scans.folders_of(source.images)] if documents else []
    return {image: name for image in images if (name := documents.get(image) or documents.get(stem_of(image)))}


def stray_sidecars(source: Source, sidecars: dict[str, str]) -> list[str]:
    """JSON files with no image, in folders where others have one. The top folder is exempt: it holds label files."""
    paired = set(sidecars.values())
    folders = set(map(posixpath.dirname, paired)) - {source.prefix.rstrip("/")}
    return [name for name in source.ending_in(".json") if name not in paired and posixpath.dirname(name) in folders]


def find_label_files(source: Source) -> dict[str, Confidence]:
    """Candidate label files: those at the top, or else deeper ones that name images. Split folders are skipped."""
    names = [name for name in source.others if name.lower().endswith(LABEL_SUFFIXES) or _LABEL_TEXT.search(name)]
    sidecars, splits = set(find_sidecars(source).values()), tuple(f"{source.root}{s}/" for s in source.split_folders)
    names = [name for name in names if not (name in sidecars or name.startswith(splits) or _NO_LABELS.search(name))]
    names = [name for name in names if not _describes_scans(source, name)]
    top = [name for name in names if "/" not in name.removeprefix(source.prefix) and suffix_of(name) != ".txt"]
    if top or source.options.image:
        return dict.fromkeys(top, Confidence.STATED)
    found = {}
    for name in [name for name in names if name not in source.named_after_images][:PROBED_FILES]:
        is_at_root = suffix_of(name) != ".txt" and source.root.startswith(f"{posixpath.dirname(name)}/")
        if _is_coco(file := Entry(source.tree, name)):
            found[name] = Confidence.ANNOTATED
        elif _names_images(file, source):
            found[name] = Confidence.POSSIBLE if source.has_classes and not is_at_root else Confidence.MATCHED
    return found


def label_files_by_split(source: Source) -> dict[str, str]:
    """Map split folders to the label files named after them, as train/ to train.csv. Empty if that is ambiguous."""
    if not source.split_folders or source.options.labels is not None:
        return {}
    names = [name for name, confidence in find_label_files(source).items() if confidence > Confidence.POSSIBLE]
    found = {}
    for folder in filter(purpose_in, source.split_folders):
        own = [name for name in names if folder in name] or [n for n in names if purpose_in(n) == purpose_in(folder)]
        # COCO also publishes captions and keypoints, which --labels can choose.
        own = [name for name in own if posixpath.basename(name).startswith("instances")] or own
        if len(own) > 1:
            return {}
        if own:
            found[folder] = own[0]
    is_each_of_a_split = all(purpose_in(name) or "image_info" in name for name in names)
    return found if len(names) > 1 and is_each_of_a_split else {}


def _read_ends(file: Entry) -> str:
    """The start and the end of a file, in which to look for words without parsing it."""
    with contextlib.suppress(OSError), file.open() as opened:
        data = opened.read(PROBED_BYTES)
        opened.seek(max(len(data), file.stat()[0] - PROBED_BYTES))
        return (data + opened.read()).replace(b"\0", b"").decode(errors="ignore")
    return ""


def _is_coco(file: Entry) -> bool:
    text = _read_ends(file) if suffix_of(file.name) == ".json" else ""
    return all(
        re.search(f'"({keys})"', text) for keys in ("id", "file_name|coco_url|image_id", "annotations|categories")
    )


def _names_images(file: Entry, source: Source) -> bool:
    words = {word for word in re.split(r"[\s\"',;|/\\]+", _read_ends(file)) if not word.isdecimal()}
    names = map(posixpath.basename, source.images[:: len(source.images) // PROBED_IMAGES + 1])
    return any(name in words or stem_of(name) in words for name in names)


def _describes_scans(source: Source, name: str) -> bool:
    """Whether this is a dataset.json of nnU-Net or the Decathlon that only lists files, and so holds no labels."""
    if posixpath.basename(name) != "dataset.json":
        return False
    document = read_json(Entry(source.tree, name), source.options.encoding)
    if not isinstance(document, dict) or "numTraining" not in document:
        return False
    cases = cases if isinstance(cases := document.get("training"), list) else []
    values = (value for case in cases if isinstance(case, dict) for value in case.values())
    return not any(isinstance(each, int | float) or (isinstance(each, str) and not suffix_of(each)) for each in values)
