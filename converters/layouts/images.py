"""A tree of images, labelled by a label file, by a JSON file beside each, by their folders, or not at all."""

import functools
import posixpath
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from chunkstore.core import DataError, listing
from chunkstore.formats import FORMAT_NAMES, SUFFIXES
from converters.inputs import TAR_SUFFIXES, Entry, Input, Tree, local, stem_of, suffix_of
from converters.labels import Matcher, Record
from converters.layouts.folder_names import IMAGE_FOLDERS, purpose_in, split_folder
from converters.layouts.label_files import add_labelled, read_sidecar
from converters.layouts.masks import add_masks
from converters.layouts.mistaken import check_class_folders, check_for_labels, check_for_masks
from converters.layouts.patterns import gather_sets
from converters.layouts.samples import Samples
from converters.layouts.scans import Scans, holder_hint, left_out
from converters.options import Options
from converters.report import Report, counted

LABEL_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson", ".csv", ".tsv"})
MOST_UNLABELLED = 3  # For each sample. With more images left out than this, the labels are taken to be the wrong ones.


class _Group(NamedTuple):
    """Images that are labelled together. One label file may serve several trees."""

    files: list[Entry]
    labels: Entry | Tree | None
    sidecars: dict[str, str]


def suits(given: Input, options: Options) -> bool:
    return given.tree is not None


def add(inputs: Sequence[Input], into: Samples) -> None:
    options, groups, captures = into.options, dict[object, _Group](), dict[Entry, Record]()
    pictures, start = list[Entry](), len(into.files)
    for tree in (each.tree for each in inputs if each.tree):
        scans = Scans(tree, into)
        images, label_files = _sorted_out(tree, scans, options, into.report)
        sidecars = _sidecars(images, label_files) if options.labels is None else {}
        labels = _label_file(tree, label_files, sidecars, into)
        pictures += [Entry(tree, name) for name in images]
        if options.image:
            captures |= (found := gather_sets(tree, images, into, scans.files_of))
            images = [file.name for file in found]
        else:
            images = scans.choose_samples(images, bool(labels or sidecars))
            is_described = isinstance(labels, Entry) and labels.name == "dataset.json" and options.labels is None
            if not (sidecars or options.mask or options.path_key) and (is_described or not labels):
                check_for_masks(tree, images, into)
        if images:
            group = groups.setdefault(labels.real if labels else tree, _Group([], labels, sidecars))
            group.files.extend(Entry(tree, name) for name in images)
    if not any(group.labels for group in groups.values()):
        options.refuse(["path_key", "group_rows"], "applies to a label file, and there is none")
    for group in groups.values():
        _add_group(group, captures, into)
    accounted_for, skipped = add_masks(pictures, start, into) | set(into.files), {path for path, _ in into.skipped}
    for group in groups.values():
        if left := [file for file in left_out(group.files, accounted_for, into) if file.name not in skipped]:
            _check_left_out(group, left, into)
            into.report.note(f"left out {counted(len(left), 'image')} with no label, such as {left[0]}")


def _check_left_out(group: _Group, left: list[Entry], into: Samples) -> None:
    """Test images often have no labels. Those for training do, and most of the others."""
    if into.options.labels not in (None, "none") or into.options.skip_bad:
        return
    purpose = functools.cache(purpose_in)
    lost, kept = (
        Counter(purpose(posixpath.dirname(file.name)) for file in files) for files in (left, {*group.files} - {*left})
    )
    is_submission = lost["train"] and kept.keys() == {"test"}
    if is_submission or lost[None] + lost["train"] > MOST_UNLABELLED * kept.total():
        advice = "--labels none" if group.labels or group.sidecars else "--drop label"
        raise DataError(
            f"{counted(len(left), 'image')} of {len(group.files):,} would be left out for lack of a label"
            f"{f' in {group.labels}' if group.labels else ''}, such as {left[0]}; "
            f"pass {advice} to take them all, or --skip-bad to leave them out"
        )


def _add_group(group: _Group, captures: dict[Entry, Record], into: Samples) -> None:
    (files, labels, sidecars), first = group, len(into.files)
    if labels:
        add_labelled(labels, Matcher(files), into)
    elif sidecars:
        for file in files:
            if file.name in sidecars:
                into.add(file, {})
    else:
        _add_by_folder(files, into)
    faults = {}
    for row, (file, record) in enumerate(zip(into.files[first:], into.records[first:], strict=True), start=first):
        try:
            if file.name in sidecars:
                sidecar = Entry(file.tree, sidecars[file.name])
                _merge(record, read_sidecar(sidecar, into.options.encoding), sidecar)
            if file in captures:
                _merge(record, captures[file], file)
        except DataError as error:
            if not into.options.skip_bad:
                raise
            faults[row] = str(error)
    into.leave_out(faults)


def _merge(record: Record, more: Record, giver: Entry) -> None:
    for key, value in more.items():
        if record.setdefault(key, value) != value:
            raise DataError(f"{giver} gives {key!r} as {value!r:.60}, but the label file gives {record[key]!r:.60}")


def _sorted_out(tree: Tree, scans: Scans, options: Options, report: Report) -> tuple[list[str], list[str]]:
    """The images, and the label files."""
    images, label_files, kinds = [], [], Counter[str]()
    for name in tree.names:
        if (suffix := suffix_of(name)) in SUFFIXES:
            images.append(name)
        elif suffix in LABEL_SUFFIXES:
            label_files.append(name)
        elif name not in scans.names and not _is_given(Entry(tree, name), options):
            kinds[suffix or "no suffix"] += 1
    images, label_files = scans.joined(images), scans.labelling(label_files)
    others = listing(f"{count:,} {suffix}" for suffix, count in kinds.most_common())
    if not images:
        hint = holder_hint([*kinds, *map(suffix_of, tree.zarr_folders())]) or _archive_hint(tree)
        raise DataError(f"{tree} holds no {FORMAT_NAMES} image" + f" (only {others})" * bool(others) + hint)
    if others:
        report.note(f"{tree}: passed over files that are neither images nor labels ({others})")
    return images, label_files


def _archive_hint(tree: Tree) -> str:
    name = next((name for name in tree.names if name.lower().endswith((".zip", *TAR_SUFFIXES))), None)
    return f"; to read an archive, give it as SOURCE, as in {Entry(tree, name)}" if name else ""


def _is_given(file: Entry, options: Options) -> bool:
    """Whether --labels or --classes names this file."""
    base = posixpath.basename(file.name)
    given = [name for name in map(str, (options.labels, options.classes)) if name.endswith(base)]
    return any(found and found.real == file.real for name in given for found in (file.tree.find(name), local(name)))


def _sidecars(images: list[str], label_files: list[str]) -> dict[str, str]:
    """For each image that has one, the JSON file beside it: a.json or a.png.json for a.png."""
    documents = {name[:-5]: name for name in label_files if suffix_of(name) == ".json"}
    found = ((image, documents.get(image) or documents.get(stem_of(image))) for image in images)
    return {image: name for image, name in found if name}


def _label_file(tree: Tree, label_files: list[str], sidecars: dict[str, str], into: Samples) -> Entry | Tree | None:
    if (given := into.options.labels) == "none":
        return None
    if given is not None:
        if found := tree.find(given) or local(given):
            return found
        raise DataError(f"--labels {given} is neither in {tree} nor in the working folder")
    paired = set(sidecars.values())
    unpaired = [name for name in label_files if name not in paired]
    own, deeper = [name for name in unpaired if "/" not in name], [name for name in unpaired if "/" in name]
    if len(own) > 1:
        raise DataError(
            f"{tree} has several label files ({listing(own, 10)}); choose one with --labels, or pass --labels none"
        )
    paired_folders = {posixpath.dirname(name) for name in paired}
    orphans = {
        name: None for name in deeper if suffix_of(name) == ".json" and posixpath.dirname(name) in paired_folders
    }
    for name in orphans:
        if not into.options.skip_bad:
            raise DataError(
                f"{Entry(tree, name)} has no image beside it, as the other JSON files have; "
                "remove it, restore the image, or pass --skip-bad"
            )
        into.reject(name, "it has no image beside it", Entry(tree, name))
    deeper = [name for name in deeper if name not in orphans]
    if deeper and not own:
        into.report.note(
            f"{tree}: did not read {listing(deeper)}, since only a top-level label file is found by itself; "
            "see --labels"
        )
    return Entry(tree, own[0]) if own else None


def _add_by_folder(files: list[Entry], into: Samples) -> None:
    tree, options, in_folders = files[0].tree, into.options, [file for file in files if "/" in file.name]
    names = {file.name.partition("/")[0] for file in in_folders}
    is_plain = len(names) == 1 and min(names).lower() in IMAGE_FOLDERS
    if is_plain or not names:
        check_for_labels(tree, tree.names, files, options)
    is_dropped = "label" in options.drop and not options.image
    if options.image or is_dropped or not names or (is_plain and split_folder(tree)):  # test/images is no class.
        for file in files:
            into.add(file, {"label": None} if is_dropped else {})  # For --drop to find.
        return
    check_class_folders(in_folders, into)
    for file in in_folders:
        into.add(file, {"label": file.name.partition("/")[0]})
    if not is_plain:
        names |= tree.top_folders() - {name.partition("/")[0] for name in tree.names}  # Those that are empty.
    into.add_classes([{"label": name} for name in names], split_folder(tree))
    into.classes.folders |= names
