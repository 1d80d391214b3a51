"""Folders that would pass for class folders and are something else, with the command that reads each rightly."""

import posixpath
import re
import shlex
from collections.abc import Sequence

from chunkstore.core import DataError
from chunkstore.images import NIFTI_SUFFIXES
from converters.inputs import Entry, Tree, stem_of, suffix_of
from converters.layouts.patterns import Pattern
from converters.layouts.samples import Samples

IMAGE_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages"})

_MASK = re.compile(r"(?<![a-z])(?:masks?|seg|segs|segmentations?|labels?|labelsT[rs]|gt)(?![a-z])", re.IGNORECASE)
_SEPARATORS = "_-. "


def check_for_masks(tree: Tree, images: Sequence[str], into: Samples) -> None:
    """Masks that no option names would become samples."""
    if not (masks := list(filter(_MASK.search, images))):
        return
    if not (flags := _pairing(masks, sorted(set(images).difference(masks)))):
        return
    found = f"{Entry(tree, masks[0])} looks like a mask"
    advice = f"to pair masks with their images, pass {shlex.join(flags)}"
    if suffix_of(masks[0]) in NIFTI_SUFFIXES and into.options.labels is None:
        raise DataError(f"{found}; {advice}; or pass --labels none to take every file for a sample")
    into.report.note(f"{found}, and is taken for a sample; {advice}")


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


def note_odd_classes(files: Sequence[Entry], into: Samples) -> None:
    """`files` all lie in folders, of which the first is taken for the class."""
    tree, folders = files[0].tree, {tuple(file.name.split("/")[:-1]) for file in files}
    tops = {folder[0] for folder in folders}
    if deeper := next((file for file in files if file.name.count("/") > 1), None):
        into.report.note(
            f"the class is the first folder, though some images lie deeper, such as {deeper}{_way_down(tree, folders)}"
        )
    elif len(tops) == 1 and min(tops).lower() in IMAGE_FOLDERS and "label" not in into.options.drop:
        into.report.note(f"{tree}: the folder {min(tops)!r} is taken for the only class; --drop label leaves that out")


def _way_down(tree: Tree, folders: set[tuple[str, ...]]) -> str:
    if len({folder[0] for folder in folders}) == 1:
        shared = posixpath.commonpath(["/".join(folder) for folder in folders])
        return f"; to start from within, give {shlex.quote(str(Entry(tree, shared)))} as SOURCE"
    depths = set(map(len, folders))
    if len(depths) > 1 or len({folder[-1] for folder in folders}) == len(folders):
        return ""
    first = "split" if any("train" in folder[0].lower() for folder in folders) else "group"
    between = "*/" * (min(depths) - 2)
    return f"; to take the last folder, pass --image 'image={{{first}}}/{between}{{label}}/{{name}}'"
