"""A folder of images beside a folder of masks."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from chunkstore.core import itemize
from converters.inputs import Entry, stem_of
from converters.layouts.folder_names import IMAGE_WORD, MASK_WORD, are_splits, holds_masks, purpose_in
from converters.layouts.folders import note_unlabelled
from converters.layouts.samples import Samples
from converters.layouts.source import Confidence, Reading, Source

_TOKEN = re.compile(r"\d+|[^\W\d_]+")


def rate(source: Source) -> Iterator[Reading]:
    if not source.images or source.options.image or not (partners := _pair_folders(source)):
        return
    (masks, images), folders = next(iter(partners.items())), source.folders_in(source.root)
    if 2 * len(_match(_names_in(source, images), names := _names_in(source, masks))) >= len(names):
        others = set(folders) - {*partners, *partners.values()}
        is_clear = holds_masks(masks, folders) and all(IMAGE_WORD.search(name) or purpose_in(name) for name in others)
        text = f"images in {itemize(partners.values())}, paired with masks in {itemize(partners)}"
        yield Reading(source, "pairs", Confidence.MATCHED if is_clear else Confidence.POSSIBLE, text)


def _pair_folders(source: Source) -> dict[str, str]:
    """Map each folder of masks to the folder of images of the same split, as labelsTr to imagesTr."""
    folders = source.folders_in(source.root)
    masks = [name for name in folders if MASK_WORD.search(name)]
    others = [name for name in folders if name not in masks]
    others = list(filter(IMAGE_WORD.search, others)) or others
    purposes = {name: purpose_in(name) or purpose_in(MASK_WORD.sub("", name)) for name in folders}
    found = {name: [each for each in others if purposes[each] == purposes[name]] or others for name in masks}
    partners = {name: images[0] for name, images in found.items() if len(images) == 1}
    return partners if len(set(partners.values())) == len(masks) else {}


def _names_in(source: Source, folder: str) -> dict[str, str]:
    """Map the name of each sample in `folder` to its path relative to that folder."""
    prefix = f"{source.root}{folder}/"
    return {name: name.removeprefix(prefix) for name in source.samples if name.startswith(prefix)}


def _match(images: dict[str, str], masks: dict[str, str]) -> dict[str, str]:
    """Map images to masks by stem, ignoring if need be a prefix or suffix that all images, or all masks, share."""

    def match_by(image_keys: Sequence[object], mask_keys: Sequence[object]) -> dict[str, str]:
        by_key = dict(zip(mask_keys, masks, strict=True))
        if len(by_key) < len(masks) or len(set(image_keys)) < len(images):
            return {}
        return {image: by_key[key] for image, key in zip(images, image_keys, strict=True) if key in by_key}

    stems = [list(map(stem_of, side.values())) for side in (images, masks)]
    if len(plain := match_by(*stems)) == min(len(images), len(masks)):
        return plain
    return max(plain, match_by(*map(_without_affixes, stems)), key=len)


def _without_affixes(stems: list[str]) -> list[tuple[str, ...]]:
    """Each stem as its folder and its words, without the leading and trailing words that all stems share."""
    words = [_TOKEN.findall(posixpath.basename(stem)) for stem in stems]

    def count_shared(rows: list[list[str]]) -> int:
        shared = (len(set(column)) == 1 for column in zip(*rows, strict=False))
        return next((at for at, is_shared in enumerate(shared) if not is_shared), min(map(len, rows)))

    start, end = count_shared(words), count_shared([each[::-1] for each in words])
    return [(posixpath.dirname(stem), *each[start : len(each) - end]) for stem, each in zip(stems, words, strict=True)]


def add(readings: Sequence[Reading], into: Samples) -> None:
    into.roles = {"image": "image", "mask": "mask"}
    for source in (each.source for each in readings):
        partners, tree, first = _pair_folders(source), source.tree, len(into.files)
        for mask_folder, image_folder in partners.items():
            images, masks = _names_in(source, image_folder), _names_in(source, mask_folder)
            pairs, inner = _match(images, masks), source.folders_in(f"{source.root}{image_folder}/")
            for name in sorted(masks.keys() - pairs.values()):
                into.reject(name, f"no image in {image_folder} has its name", Entry(tree, name))
            for name, path in images.items():
                file, split = Entry(tree, name), path.partition("/")[0] if are_splits(inner) else None
                if name in pairs:
                    into.sets[file] = {"image": source.scans.files_of(name), "mask": source.scans.files_of(pairs[name])}
                    into.add(file, {}, split=source.split or split or (image_folder if len(partners) > 1 else None))
                elif purpose_in(split or "") != "test":
                    into.reject(name, f"no mask in {mask_folder} has its name", file)
        used = {name for file in into.files[first:] for names in into.sets[file].values() for name in names}
        used.update(path for path, _ in into.skipped)
        if left := [Entry(tree, name) for name in source.images if name not in used]:
            note_unlabelled(left, into.files[first:], None, into)
        source.note_unread(into)
