"""Signs that a source has labels which would be lost if only its folders were read."""

import posixpath
import re
from collections.abc import Iterator

from chunkstore.core import itemize
from chunkstore.datasets import SPLIT_NAMES
from converters.inputs import Entry, stem_of, suffix_of
from converters.layouts.folder_names import IMAGE_FOLDERS, IMAGE_WORD, MASK_WORD, holds_masks, purpose_in
from converters.layouts.patterns import Pattern
from converters.layouts.source import Reading, Source

PROBED_NAMES = 10_000  # Masks that have no folder of their own show among the first files.
MOST_SIBLINGS = 12  # With more siblings than this, a folder named like masks is taken for a class.
MOST_KINDS = 3  # Of masks for one image, each of which is offered.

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
    probed = source.split_folders if has_parts else [*source.folders, *source.samples[:PROBED_NAMES]]
    names = [name[start:] for name in source.samples] if any(map(MASK_WORD.search, probed)) else []
    masks = list(filter(MASK_WORD.search, names))
    if masks and (ways := _suggest_pairings(masks, sorted(set(names).difference(masks)))):
        yield f"{Entry(source.tree, source.prefix + masks[0])} looks like a mask", ways
    for folder in source.folders:
        parts = folder.removeprefix(source.root).split("/")[:-1]
        for depth, name in enumerate(parts[:1] if has_parts else parts):
            children.setdefault("/".join(parts[:depth]), set()).add(name)
    for siblings in (each for each in children.values() if len(each) <= MOST_SIBLINGS):
        # Beside gloves and helmets, masks are a class.
        classes = () if has_parts or any(map(IMAGE_WORD.search, siblings)) else ("masks", "label", "labels")
        for name in sorted(each for each in siblings if holds_masks(each, siblings) and each.lower() not in classes):
            yield f"its folder {name} seems to hold masks, which --image and --mask would pair by patterns", {}


def _suggest_pairings(masks: list[str], others: list[str]) -> dict[str, list[str]]:
    """Derive --image and --mask flags from the first mask. Empty unless they pair at least half of the masks."""
    folder, base = posixpath.split(stem_of(masks[0]))
    case = max((part.strip("_-. ") for part in MASK_WORD.split(base)), key=len) or posixpath.basename(folder)
    is_case = re.compile(rf"(?<![^\W_]){re.escape(case)}(?![^\W_])")
    kinds, images = (
        [n for n in names if is_case.search(n) and not re.search(r"[{}*]|::", n)] for names in (masks, others)
    )
    if not MASK_WORD.search(base):  # A folder called mask is a class, unless there is also a folder called images.
        images = [name for name in images if IMAGE_FOLDERS.union(["imagestr"]).intersection(name.lower().split("/"))]
    if not (case and images and masks[0] in kinds):
        return {}
    # Other folders may number their files alike, so the image is the one whose path is most like the mask's.
    homes = sorted(set(map(posixpath.dirname, images)))
    home = folder if folder in homes else max(homes, key=lambda each: len({*each.split("/")} & {*folder.split("/")}))
    captures = _capture_folders(home, folder, others)

    def as_patterns(names: list[str], parent: str) -> list[str]:
        paths = (is_case.sub("{case}", name).split("/") for name in names if posixpath.dirname(name) == parent)
        return ["/".join(captures.get(part, part) for part in path) for path in paths]

    kinds = [name for name in kinds if not re.search("colou?r", name, re.I)] or kinds  # Those are for viewing.
    return _offer_masks(as_patterns(images, home), as_patterns(kinds, folder)[:MOST_KINDS], others, masks)


def _capture_folders(home: str, mask_folder: str, images: list[str]) -> dict[str, str]:
    """Captures for the folders in the path `home`: for a split, and for those that vary and that the mask shares."""
    parts, folders = home.split("/"), set(map(posixpath.dirname, images))
    levels = zip(*(each.split("/") for each in folders if each.count("/") == home.count("/")), strict=True)
    varied = [part for part, level in zip(parts, levels, strict=True) if len(set(level)) > 1]
    splits = [part for part in parts if part.lower() in SPLIT_NAMES]
    shared = [part for part in varied if part in mask_folder.split("/") and part not in splits]
    captures = {part: f"{{group{number}}}" for number, part in enumerate(shared[:-1], start=1)}
    return captures | dict.fromkeys(shared[-1:], "{label}") | dict.fromkeys(splits[:1], "{split}")


def _offer_masks(images: list[str], kinds: list[str], others: list[str], masks: list[str]) -> dict[str, list[str]]:
    """The flags for each of these patterns of masks, beside the patterns of one case's images."""
    ways, paired = dict[str, list[str]](), 0
    for mask in kinds:
        keys = Pattern("mask", mask, {}).keys
        cases, known = (
            Pattern("mask", mask, {}).capture(masks, keys),
            Pattern("image", images[0], {}).capture(others, keys),
        )
        paired += len(cases & known)
        flags, which = [*_image_flags(images), "--mask", f"mask={mask}"], f" {mask}" if len(kinds) > 1 else ""
        if known <= cases:
            ways[f"images with their masks{which}"] = flags
        else:  # As in MVTec AD, where only the defective ones have masks.
            ways[f"only the images that have masks{which}"] = [*flags, "--skip-bad"]
            ways[f"all the images, without their masks{which}"] = [*flags, "--drop", "mask"]
    return ways if 2 * paired >= len(masks) else {}


def _image_flags(images: list[str]) -> list[str]:
    """The --image flag for one case's files, with --stack if their names differ only in the last word."""
    parts = [match.groups() for name in images if (match := re.fullmatch(r"(.*\}[_-])(\w+)(\.[\w.]+)", name))]
    if len(parts) < 2 or len({(start, end) for start, _, end in parts}) > 1:
        return ["--image", f"image={images[0]}"]
    start, _, end = parts[0]
    return ["--image", f"image={start}{{channel}}{end}", "--stack", f"channel={','.join(each[1] for each in parts)}"]
