"""WebDataset shards: tar files in which the members that share a key are one sample."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from chunkstore.core import DataError, listing
from chunkstore.formats import SUFFIXES
from converters.inputs import TAR_SUFFIXES, Archive, Entry, Input, open_archive, reading
from converters.labels import Record, read_text
from converters.layouts.containers import shards
from converters.layouts.label_files import read_sidecar
from converters.layouts.samples import Samples
from converters.options import Options

Members = dict[str, str]  # The names of one sample's members, by all that follows their key.

_CLASSES, _TEXTS = ("cls", "cls2"), ("txt", "text")
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,17})", re.A)
_YOLO_ROW = re.compile(rb"\s*\d+( +[01]?\.\d+){4}")


def _parts(name: str) -> tuple[str, str]:
    """The key ends at the first dot of the base name."""
    folder, slash, base = name.rpartition("/")
    key, _, extension = base.partition(".")
    return folder + slash + key, extension


def _samples(archive: Archive) -> dict[str, Members]:
    samples: dict[str, Members] = {}
    for name in archive.whole.in_own_order:
        key, extension = _parts(name)
        if extension and not name.startswith("__"):  # The format keeps such names for its own notes.
            samples.setdefault(key, {})[extension] = name
    return samples


def _kind(extension: str) -> str:
    return extension.rpartition(".")[2].lower()


def _is_picture(extension: str) -> bool:
    return f".{_kind(extension)}" in SUFFIXES


def _is_shard(archive: Archive) -> bool:
    """A folder of images can look like one. But it has no `cls`, and tar lists the folder itself."""
    names = archive.whole.in_own_order
    if not archive.is_tar or (archive.lists_folders and not any(name.endswith(".cls") for name in names)):
        return False
    samples = _samples(archive)
    pairs = [each for each in samples.values() if len(each) > 1 and any(map(_is_picture, each))]
    extensions = Counter(extension for each in pairs for extension in each)
    if "cls" in extensions:
        return True
    runs = itertools.groupby(key for name in names if (key := _parts(name)[0]) in samples)
    if archive.lists_folders or 2 * len(pairs) < len(samples) or sum(1 for _ in runs) > len(samples) or not pairs:
        return False
    if any(
        extension not in extensions and not _is_picture(extension) for each in samples.values() for extension in each
    ):
        return False  # A label file.
    # As in cat.1.jpg, or Roboflow's names, dots may be no more than a part of a name.
    named = [extension for extension in extensions if "." in extension and _is_picture(extension)]
    if any(re.search(r"(^|\.)\d+\.", each) or 2 * extensions[each] <= max(len(pairs), 2) for each in named):
        return len(pairs) == 1 and any(_is_picture(each) and "." not in each for each in extensions)
    if "json" in map(_kind, extensions) or named:
        return True
    texts = [name for each in pairs for extension, name in each.items() if _kind(extension) in _TEXTS]
    is_flat = len({key.rpartition("/")[0] for key in samples}) == 1
    return is_flat and bool(texts) and not any(_holds_boxes(Entry(archive.whole, name)) for name in texts[:16])


def _holds_boxes(entry: Entry) -> bool:
    with reading(entry), entry.open() as file:
        return bool(_YOLO_ROW.match(file.read(256)))


def suits(given: Input, options: Options) -> bool:
    if given.tree is None or options.image or options.labels is not None:
        return False
    is_shard = isinstance(given.tree, Archive) and _is_shard(given.tree)
    return is_shard or bool(shards.shards_in(given.tree, TAR_SUFFIXES, options))


def add(inputs: Sequence[Input], into: Samples) -> None:
    into.options.refuse(shards.FOR_FOLDERS, "does not apply to WebDataset shards")
    found, opened = list[tuple[Entry, str]](), dict[int, Archive]()
    for given in inputs:
        if isinstance(given.tree, Archive) and _is_shard(given.tree):
            opened[len(found)] = given.tree
            found.append((Entry(given.tree.whole, ""), given.tree.whole.shown.name))
        else:
            found += shards.of_folder(given, TAR_SUFFIXES, into)
    listed = []
    for number, split in shards.with_splits(found, into):
        archive = opened.get(number) or _opened(found[number][0], inputs[0])
        listed.append((archive.whole, _samples(archive), split))
    fields = _picture_fields(each for _, samples, _ in listed for each in samples.values())
    if not fields:
        raise DataError(f"there is no image in {listing(tree for tree, _, _ in listed)}")
    into.roles, passed = shards.roles_of(dict.fromkeys(fields.values()), into.options), Counter[str]()
    for tree, samples, split in listed:
        for key, members in samples.items():
            files = {fields[extension]: name for extension, name in members.items() if extension in fields}
            labels = {extension: Entry(tree, name) for extension, name in members.items() if extension not in fields}
            try:
                if lacking := [field for field in into.roles if field not in files]:
                    raise DataError(f"it has no {listing(lacking)}, only {listing(members.values())}")
                record = _record(labels, into.options.encoding, passed)
            except DataError as error:
                into.reject(key, str(error), f"{tree}, sample {key!r}")
            else:
                shards.add_sample(tree, files, record, split, into)
    if passed:
        kinds = listing(f"{count:,} .{extension}" for extension, count in passed.most_common())
        into.report.note(f"passed over members of the shards that are neither images nor labels ({kinds})")


def _opened(entry: Entry, given: Input) -> Archive:
    """A tar in a folder, whose labels would be lost if it were a packed folder."""
    archive = open_archive(entry, given.scratch)
    samples = _samples(archive)
    is_flat = len({key.rpartition("/")[0] for key in samples}) <= 1
    pictured = [any(_is_picture(each) and "." not in each for each in members) for members in samples.values()]
    if not (_is_shard(archive) or (is_flat and all(pictured))):
        raise DataError(f"{entry} is not a WebDataset shard; if it is a packed folder, give it as SOURCE itself")
    return archive


def _picture_fields(samples: Iterable[Members]) -> dict[str, str]:
    """By extension: `jpg` or `png` is `image`, and `depth.png` is `depth`. Two that meet keep their own names."""
    meetings = {tuple(filter(_is_picture, each)): None for each in samples}
    extensions = sorted({each for met in meetings for each in met}, key=lambda e: ("." in e, _kind(e) == "npy", e))
    fields: dict[str, str] = {}
    for extension in extensions:
        name = extension.rpartition(".")[0] or "image"
        is_taken = any(fields.get(other) == name for met in meetings if extension in met for other in met)
        fields[extension] = extension if is_taken else name
    return fields


def _record(members: dict[str, Entry], encoding: str | None, passed: Counter[str]) -> Record:
    record: Record = {}
    for extension, entry in members.items():
        name, kind = extension.rpartition(".")[0], _kind(extension)
        name = "" if _is_picture(name) else name  # As in 0.jpg.json.
        more: Record
        if kind in _CLASSES:
            text = read_text(entry, encoding).strip()
            more = {
                name or ("label" if kind == "cls" else kind): int(text) if _INTEGER.fullmatch(text) else text or None
            }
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
