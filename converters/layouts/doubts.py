"""Signs that a source has labels which would be lost if only its folders were read."""

import posixpath
import re
from collections.abc import Iterator

from chunkstore.core import itemize
from converters.inputs import Entry, stem_of, suffix_of
from converters.layouts.folder_names import IMAGE_FOLDERS, IMAGE_WORD, MASK_WORD, holds_masks, purpose_in
from converters.layouts.patterns import Pattern
from converters.layouts.source import Reading, Source

PROBED_NAMES = 10_000  # Masks that have no folder of their own show among the first files.
MOST_SIBLINGS = 12  # With more siblings than this, a folder named like masks is taken for a class.

Doubt = tuple[str, dict[str, list[str]]]  # What was found, and the options for each further way to read it.


def find_doubts(reading: Reading) -> Iterator[Doubt]:
    source = reading.source
    if source.options.labels == "none" or source.options.image:
        return
    yield from _unknown_annotations(source)
    yield from _unpaired_masks(source, bool(reading.parts))
    names = source.folders_in(source.root)
    if reading.format == "folders" and len({purpose_in(name) for name in names if len(name) > 3} - {None}) > 1:
        pattern = f"image={source.root.removeprefix(source.prefix)}{{split}}/{{label}}/{{name}}"
        yield f"some of its folders ({itemize(names)}) are named as splits", {"splits": ["--image", pattern]}
    if reading.format == "folders" and len(names) == 1 < sum(folder != source.root for folder in source.folders):
        pattern = f"image={source.root.removeprefix(source.prefix)}*/{{label}}/{{name}}"
        below = {"the folders below it as classes": ["--image", pattern]}
        yield f"all its images lie in {names[0]}, which would be their only class", below


def _unknown_annotations(source: Source) -> Iterator[Doubt]:
    """Find folders without images in which most files are named after images, and so are probably annotations."""
    parents = {"", *(source.root[: slash.end()] for slash in re.finditer("/", source.root))}
    beside: dict[str, list[str]] = {}
    for name in source.others:
        folder = name[: name.find("/", max(len(each) for each in parents if name.startswith(each))) + 1]
        beside.setdefault(folder, []).append(name)
    for folder, names in beside.items():
        if not any(each.startswith(folder) for each in source.folders):
            named = [name for name in names if name in source.named_after_images]
            if 2 * len(named) >= len(names):
                as_json = {"JSON records": ["--labels", folder.removeprefix(source.prefix).rstrip("/")]}
                found = f"files such as {Entry(source.tree, named[0])} are named after the images, in no known format"
                yield found, as_json if suffix_of(named[0]) == ".json" else {}


def _unpaired_masks(source: Source, has_parts: bool) -> Iterator[Doubt]:
    """Find masks that would be stored as images, and suggest patterns that pair them with their images."""
    start, children = len(source.prefix), dict[str, set[str]]()
    has_masks = not has_parts and any(map(MASK_WORD.search, [*source.folders, *source.samples[:PROBED_NAMES]]))
    masks = [name[start:] for name in source.samples if MASK_WORD.search(name, start)] if has_masks else []
    if masks and (flags := _suggest_flags(masks, sorted({name[start:] for name in source.samples}.difference(masks)))):
        yield f"{Entry(source.tree, source.prefix + masks[0])} looks like a mask", {"images with their masks": flags}
    for folder in source.folders:
        parts = folder.removeprefix(source.root).split("/")[:-1]
        for depth, name in enumerate(parts[:1] if has_parts else parts):
            children.setdefault("/".join(parts[:depth]), set()).add(name)
    for names in (each for each in children.values() if len(each) <= MOST_SIBLINGS):
        # Beside gloves and helmets, masks are a class.
        classes = () if has_parts or any(map(IMAGE_WORD.search, names)) else ("masks", "label", "labels")
        for name in sorted(each for each in names if holds_masks(each, names) and each.lower() not in classes):
            yield f"its folder {name} seems to hold masks, which --image and --mask would pair by patterns", {}


def _suggest_flags(masks: list[str], others: list[str]) -> list[str] | None:
    """Derive --image and --mask flags from the first mask. None unless they pair at least half of the masks."""
    folder, base = posixpath.split(stem_of(masks[0]))
    case = max((part.strip("_-. ") for part in MASK_WORD.split(base)), key=len) or posixpath.basename(folder)
    if not case or re.search(r"[{}*]|::", masks[0]):
        return None
    is_case = re.compile(rf"(?<![^\W_]){re.escape(case)}(?![^\W_])")
    mask = is_case.sub("{case}", masks[0])
    images = [is_case.sub("{case}", name) for name in others if is_case.search(name) and not re.search("[{}*]", name)]
    if MASK_WORD.search(base):  # Other folders may number their files alike.
        images = [name for name in images if posixpath.dirname(name) == posixpath.dirname(mask)] or images
    else:  # A folder called mask is a class, unless there is also a folder called images.
        images = [name for name in images if IMAGE_FOLDERS.union(["imagestr"]).intersection(name.lower().split("/"))]
    if not images:
        return None
    top = mask.partition("/")[0]
    if "{" not in top and images[0].startswith(f"{top}/") and not masks[-1].startswith(f"{top}/"):  # It is a class.
        mask, *images = (name.replace(top, "{label}", 1) for name in (mask, *images) if name.startswith(f"{top}/"))
    cases, known = Pattern("mask", mask, {}).capture(masks), Pattern("image", images[0], {}).capture(others)
    return [*_image_flags(images), "--mask", f"mask={mask}"] if 2 * len(cases & known) >= len(masks) else None


def _image_flags(images: list[str]) -> list[str]:
    """The --image flag for one case's files, with --stack if their names differ only in the last word."""
    parts = [match.groups() for name in images if (match := re.fullmatch(r"(.*\}[_-])(\w+)(\.[\w.]+)", name))]
    if len(parts) < 2 or len({(start, end) for start, _, end in parts}) > 1:
        return ["--image", f"image={images[0]}"]
    start, _, end = parts[0]
    return ["--image", f"image={start}{{channel}}{end}", "--stack", f"channel={','.join(each[1] for each in parts)}"]
