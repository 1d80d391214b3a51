"""Folders that would pass for class folders and are something else, with the command that reads each rightly."""

import contextlib
import posixpath
import re
import shlex
from collections.abc import Iterable, Sequence

from chunkstore.core import DataError, listing
from converters.inputs import Entry, Tree, stem_of
from converters.layouts.folder_names import IMAGE_FOLDERS, purpose_in
from converters.layouts.patterns import Pattern
from converters.layouts.samples import Samples
from converters.options import Options

PROBED_FILES, PROBED_BYTES = 20, 1024 * 1024

_LABEL_FILE = re.compile(r".*\.(json|jsonl|ndjson|csv|tsv)|.*(label|annot)[^/]*\.txt", re.IGNORECASE)
_MASK = re.compile(r"(?<![a-z])(?:masks?|seg|segs|segmentations?|labels?|labelsT[rs]|gt)(?![a-z])", re.IGNORECASE)
_SEPARATORS = "_-. "


def check_for_masks(tree: Tree, images: Sequence[str], into: Samples) -> None:
    """Masks that no option names would become samples."""
    if into.options.labels == "none" or not (masks := list(filter(_MASK.search, images))):
        return
    if not (flags := _pairing(masks, sorted(set(images).difference(masks)))):
        return
    raise DataError(
        f"{Entry(tree, masks[0])} looks like a mask; to pair masks with their images, pass {shlex.join(flags)}; "
        "or pass --labels none to take every file for a sample"
    )


def check_for_labels(tree: Tree, unread: Iterable[str], images: Sequence[Entry], options: Options) -> None:
    """These images have no labels, unless one of the files that were not read names them."""
    if options.labels is not None or options.image or "label" in options.drop:
        return
    names = {posixpath.basename(image.name) for image in images}
    for name in list(filter(_LABEL_FILE.fullmatch, unread))[:PROBED_FILES]:
        with contextlib.suppress(OSError), tree.open(name) as file:
            if not names.isdisjoint(re.split(r"[\s\"',;|/\\]+", file.read(PROBED_BYTES).decode(errors="ignore"))):
                raise DataError(
                    f"{Entry(tree, name)} names images, which would be stored without labels; "
                    f"pass --labels {shlex.quote(name)} to read it, or --labels none to convert them without it"
                )


def _pairing(masks: list[str], others: list[str]) -> list[str] | None:
    """The options that pair the first mask with its images, if they do so for most masks."""
    folder, base = posixpath.split(stem_of(masks[0]))
    case = max((part.strip(_SEPARATORS) for part in _MASK.split(base)), key=len) or posixpath.basename(folder)
    if not case or re.search(r"[{}*]|::", masks[0]):
        return None
    is_case = re.compile(rf"(?<![^\W_]){re.escape(case)}(?![^\W_])")
    mask = is_case.sub("{case}", masks[0])
    images = [is_case.sub("{case}", name) for name in others if is_case.search(name) and not re.search("[{}*]", name)]
    if _MASK.search(base):  # Other folders may number their files alike.
        images = [name for name in images if posixpath.dirname(name) == posixpath.dirname(mask)] or images
    else:  # Only beside a folder of images is one called mask not a class.
        images = [name for name in images if IMAGE_FOLDERS.union(["imagestr"]).intersection(name.lower().split("/"))]
    if not images:
        return None
    cases, known = Pattern("mask", mask, {}).captured(masks), Pattern("image", images[0], {}).captured(others)
    if 2 * len(cases & known) < len(masks):
        return None
    return [*_image_flags(images), "--mask", f"mask={mask}"]


def _image_flags(images: list[str]) -> list[str]:
    """Files of one case that differ only in their last word are its channels."""
    parts = [match.groups() for name in images if (match := re.fullmatch(r"(.*\}[_-])(\w+)(\.[\w.]+)", name))]
    if len(parts) < 2 or len({(start, end) for start, _, end in parts}) > 1:
        return ["--image", f"image={images[0]}"]
    start, _, end = parts[0]
    return ["--image", f"image={start}{{channel}}{end}", "--stack", f"channel={','.join(each[1] for each in parts)}"]


def check_class_folders(files: Sequence[Entry], into: Samples) -> None:
    """`files` all lie in folders, of which the first is taken for the class."""
    tree, folders = files[0].tree, {tuple(file.name.split("/")[:-1]) for file in files}
    tops = sorted({folder[0] for folder in folders})
    is_open = into.options.classes is None and into.options.labels is None
    shared = posixpath.commonpath(["/".join(folder) for folder in folders])
    if is_open and len(set(map(purpose_in, tops)) - {None}) > 1:
        depth = max(map(len, folders))
        inner = "*/" * (depth - 2) + "{label}/" if depth > 1 else ""
        raise DataError(
            f"some of the folders in {tree} ({listing(tops)}) are named as splits, and would become classes; "
            f"to take them for splits, pass --image 'image={{split}}/{inner}{{name}}'; or list them with --classes"
        )
    if is_open and shared and len(folders) > 1:
        raise DataError(
            f"all the images in {tree} lie in {shared}, which would be their only class; to take the folders there for "
            f"classes, give {shlex.quote(str(Entry(tree, shared)))} as SOURCE; or pass --drop label, or --classes"
        )
    if deeper := next((file for file in files if file.name.count("/") > 1), None):
        into.report.note(f"the class is the first folder, though some images lie deeper, such as {deeper}")
    elif len(tops) == 1 and tops[0].lower() in IMAGE_FOLDERS:
        into.report.note(f"{tree}: the folder {tops[0]!r} is taken for the only class; --drop label leaves that out")
