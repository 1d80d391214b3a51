"""WebDataset shards: tar files in which the members that share a key are one sample."""

import io
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from chunkstore.core import Array, DataError, itemize
from chunkstore.formats import SUFFIXES
from converters.inputs import TAR_SUFFIXES, Archive, Entry, Input, Tree, open_archive
from converters.labels import Record, read_bytes, read_sidecar, read_text
from converters.layouts.containers import shards
from converters.layouts.folder_names import split_in
from converters.layouts.samples import Samples
from converters.layouts.source import Confidence, Reading, Source

MOST_COLUMNS = 6  # A box, its class and its score.

Members = dict[str, str]  # The names of one sample's members, by all that follows their key.

_CLASSES, _TEXTS = ("cls", "cls2"), ("txt", "text")
_ARRAY_WORD = re.compile(r"box|point|landmark|joint|pose|emb|feat|latent", re.I)
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,17})", re.A)
_YOLO_ROW = re.compile(rb"\s*\d+( +[01]?\.\d+){4}")


def _parts(name: str) -> tuple[str, str]:
    """Split a member's name into its key and its extension, at the first dot of the base name."""
    folder, slash, base = name.rpartition("/")
    key, _, extension = base.partition(".")
    return folder + slash + key, extension


def _samples(archive: Archive) -> dict[str, Members]:
    samples: dict[str, Members] = {}
    for name in archive.whole.in_archive_order:
        key, extension = _parts(name)
        if extension and not name.startswith("__"):  # The format keeps such names for its own notes.
            samples.setdefault(key, {})[extension] = name
    return samples


def _kind(extension: str) -> str:
    return extension.rpartition(".")[2].lower()


def _is_image(extension: str) -> bool:
    return f".{_kind(extension)}" in SUFFIXES


def _is_shard(archive: Archive) -> bool:
    """Tell a shard from a tar of an ordinary folder, which has no .cls files and usually has folder entries."""
    names = archive.whole.in_archive_order
    if not archive.is_tar or (archive.lists_folders and not any(name.endswith((".cls", ".txt")) for name in names)):
        return False
    samples = _samples(archive)
    pairs = [each for each in samples.values() if len(each) > 1 and any(map(_is_image, each))]
    extensions = Counter(extension for each in pairs for extension in each)
    if "cls" in extensions:
        return True
    has_label_file = any(not (key in extensions or _is_image(key)) for each in samples.values() for key in each)
    if not pairs or 2 * len(pairs) < len(samples) or has_label_file:
        return False
    # As in cat.1.jpg, or Roboflow's names, dots may be no more than a part of a name.
    named = [extension for extension in extensions if "." in extension and _is_image(extension)]
    if any(re.search(r"(^|\.)\d+\.", each) or 2 * extensions[each] <= max(len(pairs), 2) for each in named):
        return len(pairs) == 1 and any(_is_image(each) and "." not in each for each in extensions)
    if not archive.lists_folders and ("json" in map(_kind, extensions) or named):
        return True
    texts = [name for each in pairs for extension, name in each.items() if _kind(extension) in _TEXTS]
    is_flat = len({key.rpartition("/")[0] for key in samples}) == 1
    return is_flat and bool(texts) and not any(_YOLO_ROW.match(read_bytes(Entry(archive.whole, n))) for n in texts[:16])


def rate(source: Source) -> Iterator[Reading]:
    tree, options = source.given.tree, source.options
    if names := shards.shards_in(source, TAR_SUFFIXES):
        text = "a tar for each class" if _are_classes(names) else "WebDataset shards"
        yield Reading(source, "webdataset", Confidence.CERTAIN, text)
    elif isinstance(tree, Archive) and tree.is_tar and source.images:
        is_shard = options.labels is None and not options.image and _is_shard(tree)
        yield Reading(
            source, "webdataset", Confidence.CERTAIN if is_shard else Confidence.POSSIBLE, "WebDataset shards"
        )


def _are_classes(names: Sequence[str]) -> bool:
    """Whether each tar is a class, as ImageNet's n01440764.tar is. Shards differ only in split and a small number."""
    stems = [posixpath.basename(name).partition(".")[0] for name in names]
    return len({re.sub(r"(?<!\d)0*\d{1,6}(?!\d)", "", stem.replace(split_in(stem) or "", "")) for stem in stems}) > 1


def add(readings: Sequence[Reading], into: Samples) -> None:
    found, opened = list[tuple[Entry, str]](), dict[int, Archive]()
    for source in (each.source for each in readings):
        if isinstance(source.tree, Archive) and not shards.shards_in(source, TAR_SUFFIXES):
            opened[len(found)] = source.tree
            found.append((Entry(source.tree.whole, ""), source.tree.whole.shown.name))
        else:
            found += shards.find_in_folder(source, TAR_SUFFIXES, into)
    listed = []
    are_classes = not opened and _are_classes([name for _, name in found])
    # A class may be called train, so only the folders of such tars tell their splits.
    named = [(entry, posixpath.dirname(name) if are_classes else name) for entry, name in found]
    for number, split in shards.with_splits(named, into):
        archive = opened.get(number) or _open(found[number][0], readings[0].source.given)
        listed.append((archive.whole, _samples(archive), split))
    fields = _image_fields(listed)
    if not fields:
        raise DataError(f"there is no image in {itemize(tree for tree, _, _ in listed)}")
    into.roles, passed = shards.roles_of(dict.fromkeys(fields.values()), into.options), Counter[str]()
    for tree, samples, split in listed:
        of_class = {"label": tree.shown.name.partition(".")[0]} if are_classes else {}
        into.classes.folders.update(of_class.values())
        for key, members in samples.items():
            files = {fields[extension]: name for extension, name in members.items() if extension in fields}
            labels = {extension: Entry(tree, name) for extension, name in members.items() if extension not in fields}
            try:
                if lacking := [field for field in into.roles if field not in files]:
                    raise DataError(f"it has no {itemize(lacking)}, only {itemize(members.values())}")
                record = _record(labels, into.options.encoding, passed) or of_class
            except DataError as error:
                into.reject(key, str(error), f"{tree}, sample {key!r}")
            else:
                shards.add_sample(tree, files, record, split, into)
    if passed:
        kinds = itemize(f"{count:,} .{extension}" for extension, count in passed.most_common())
        into.report.note(f"passed over members of the shards that are neither images nor labels ({kinds})")


def _open(entry: Entry, given: Input) -> Archive:
    """Open a tar found in a folder. One that is not a shard is refused, since its labels would be lost."""
    archive = open_archive(entry, given.scratch)
    samples = _samples(archive)
    is_flat = len({key.rpartition("/")[0] for key in samples}) <= 1
    has_images = [any(_is_image(each) and "." not in each for each in members) for members in samples.values()]
    if not (_is_shard(archive) or (is_flat and all(has_images))):
        raise DataError(f"{entry} is not a WebDataset shard; if it is a packed folder, give it as SOURCE itself")
    return archive


def _image_fields(listed: Sequence[tuple[Tree, dict[str, Members], object]]) -> dict[str, str]:
    """Map extensions to fields: `jpg` to `image`, `depth.png` to `depth`. On a clash, the extension is the name."""
    combinations: dict[tuple[str, ...], dict[str, Entry]] = {}  # The extensions that samples have, with an example.
    for tree, samples, _ in listed:
        for members in samples.values():
            if (met := tuple(filter(_is_image, members))) not in combinations:
                combinations[met] = {extension: Entry(tree, members[extension]) for extension in met}
    examples = {extension: file for each in combinations.values() for extension, file in each.items()}
    extensions = sorted(examples, key=lambda each: ("." in each, _kind(each) == "npy", each))
    extensions[1:] = [each for each in extensions[1:] if _kind(each) != "npy" or not _is_label(each, examples[each])]
    fields: dict[str, str] = {}
    for extension in extensions:
        name = extension.rpartition(".")[0] or "image"
        is_taken = any(fields.get(other) == name for met in combinations if extension in met for other in met)
        fields[extension] = extension if is_taken else name
    return fields


def _is_label(extension: str, file: Entry) -> bool:
    """Whether an .npy holds boxes, points or a vector, which must not be resized as an image is."""
    shape = _read_array(file).shape
    return len(shape) < 2 or (len(shape) == 2 and shape[1] <= MOST_COLUMNS) or bool(_ARRAY_WORD.search(extension))


def _read_array(file: Entry) -> Array:
    try:
        return np.lib.format.read_array(io.BytesIO(read_bytes(file)))
    except (ValueError, MemoryError) as error:
        raise DataError(f"{file} is not a NumPy array of numbers: {error}") from None


def _record(members: dict[str, Entry], encoding: str | None, passed: Counter[str]) -> Record:
    record: Record = {}
    for extension, entry in members.items():
        name, kind = extension.rpartition(".")[0], _kind(extension)
        name = "" if _is_image(name) else name  # As in 0.jpg.json.
        more: Record
        if kind in _CLASSES:
            text = read_text(entry, encoding).strip()
            more = {
                name or ("label" if kind == "cls" else kind): int(text) if _INTEGER.fullmatch(text) else text or None
            }
        elif kind == "npy":
            more = {name or kind: _read_array(entry).tolist()}
        elif kind in _TEXTS:
            more = {name or "text": read_text(entry, encoding)}
        elif kind == "json":
            more = {name: read_sidecar(entry, encoding)} if name else read_sidecar(entry, encoding)
        else:
            passed[extension] += 1
            continue
        for key, value in more.items():
            if key in record and record[key] != value:
                raise DataError(f"its members give {key!r} as both {record[key]!r:.60} and {value!r:.60}")
        record |= more
    return record
