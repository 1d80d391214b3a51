"""Recognising how source folders are labelled, and listing their samples."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from chunkstore.core import DataError, listing
from converters import coco
from converters.documents import check_nesting, read_json
from converters.folders import Folder, suffix_of
from converters.listing import Listing, Record
from converters.matching import File, Matcher
from converters.options import Options
from converters.patterns import FileSet, gather_sets
from converters.records import Named, as_record, match_images, name_records, records_in
from converters.report import Report, counted
from converters.tables import read_table

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def list_samples(roots: Sequence[Path], options: Options, report: Report) -> tuple[Listing, dict[File, FileSet]]:
    """With patterns, also the set of files that each sample's first file stands for."""
    into, sets = Listing(options.skip_bad), dict[File, FileSet]()
    by_label_file: dict[Path, list[Folder]] = {}  # One file may label several sources.
    work: list[tuple[list[Folder], Path | None, dict[str, str]]] = []
    for root in roots:
        folder = _walked(root, report)
        sidecars = _sidecars(folder) if options.labels is None else {}
        label_file = _label_file(folder, sidecars, options.labels, report)
        if options.image:
            found = gather_sets(folder, options, into, report)
            sets |= {File(root, path): each for path, each in found.items()}
            folder.images = list(found)
        if not folder.images:
            continue
        if label_file is not None and label_file.resolve() in by_label_file:
            by_label_file[label_file.resolve()].append(folder)
        else:
            work.append(([folder], label_file, sidecars))
            if label_file is not None:
                by_label_file[label_file.resolve()] = work[-1][0]
    if not by_label_file:
        options.refuse(["path_key", "group_rows"], "applies to a label file, and there is none")
    for folders, label_file, sidecars in work:
        first = len(into.files)
        files = [File(folder.root, path) for folder in folders for path in folder.images]
        if label_file is not None:
            _add_labelled(label_file, Matcher(files), options, into, report)
        elif sidecars:
            for file in files:
                if file.path in sidecars:
                    into.add(file, {})
        else:
            _add_by_folder(files, options, into, report)
        for file, record in zip(into.files[first:], into.records[first:], strict=True):
            if file.path in sidecars:
                _merge(record, _read_sidecar(file.root / sidecars[file.path], options), file.root / sidecars[file.path])
            if file in sets:
                _merge(record, sets[file].captures, file)
        if left := len(files) - len(taken := set(into.files[first:])):
            example = next(file for file in files if file not in taken)
            report.note(f"left out {counted(left, 'image')} with no label, such as {example}")
    return into, sets


def _merge(record: Record, more: Record, source: object) -> None:
    for key, value in more.items():
        if record.setdefault(key, value) != value:
            raise DataError(f"{source} gives {key!r} as {value!r:.60}, but the label file gives {record[key]!r:.60}")


def _walked(root: Path, report: Report) -> Folder:
    folder = Folder.walk(root)
    kinds = Counter(suffix_of(path) or "no suffix" for path in folder.other_files)
    others = listing(f"{count:,} {suffix}" for suffix, count in kinds.most_common())
    if not folder.images:
        raise DataError(
            f"{root} holds no PNG, TIFF, JPEG, BMP, WebP, GIF or .npy image" + f" (only {others})" * bool(others)
        )
    if others:
        report.note(f"{root}: passed over files that are neither images nor labels ({others})")
    return folder


def _sidecars(folder: Folder) -> dict[str, str]:
    """For each image that has one, the JSON file beside it: a.json or a.png.json for a.png."""
    documents = {path[:-5]: path for path in folder.label_files if suffix_of(path) == ".json"}
    found = ((image, documents.get(image) or documents.get(posixpath.splitext(image)[0])) for image in folder.images)
    return {image: path for image, path in found if path}


def _read_sidecar(path: Path, options: Options) -> Record:
    record = as_record(read_json(path, options.encoding))
    check_nesting([record], path)
    return record


def _label_file(folder: Folder, sidecars: dict[str, str], given: str | None, report: Report) -> Path | None:
    root = folder.root
    if given is not None:
        if given == "none":
            return None
        for path in (root / Path(given).expanduser(), Path(given)):
            if path.exists():
                return path
        raise DataError(f"--labels {given} is neither in {root} nor in the working folder")
    paired = set(sidecars.values())
    unpaired = [path for path in folder.label_files if path not in paired]
    own, deeper = [path for path in unpaired if "/" not in path], [path for path in unpaired if "/" in path]
    if len(own) > 1:
        raise DataError(
            f"{root} has several label files ({listing(own, 10)}); choose one with --labels, or pass --labels none"
        )
    paired_folders = {posixpath.dirname(path) for path in paired}
    if orphans := [path for path in deeper if suffix_of(path) == ".json" and posixpath.dirname(path) in paired_folders]:
        raise DataError(
            f"{root / orphans[0]} has no image beside it, as the other JSON files have; remove it or restore the image"
        )
    if deeper and not own:
        report.note(
            f"{root}: did not read {listing(deeper)}, since only a top-level label file is found by itself; "
            "see --labels"
        )
    return root / own[0] if own else None


def _add_labelled(path: Path, matcher: Matcher, options: Options, into: Listing, report: Report) -> None:
    if path.is_dir():  # JSON files that are named after their images, in a folder of their own.
        names = [name for name in Folder.walk(path).label_files if suffix_of(name) == ".json"]
        if not names:
            raise DataError(f"--labels {path} is a folder that holds no JSON file")
        named = [Named(name[:-5], _read_sidecar(path / name, options), name) for name in names]
    elif suffix_of(path.name) in TABLE_SUFFIXES:
        records, lines = read_table(path, options.encoding, matcher, report)
        named = name_records(records, [f"line {line}" for line in lines], path, matcher, options.path_key)
    elif suffix_of(path.name) in (".xlsx", ".xls", ".ods"):
        raise DataError(f"{path} is a spreadsheet; save it as CSV")
    elif coco.is_coco(document := read_json(path, options.encoding)):
        options.refuse(["path_key", "group_rows"], f"does not apply to {path}, which is in COCO's format")
        coco.add_coco(document, path, matcher, into, report)
        return
    else:
        named = records_in(document, path, matcher, options.path_key, report)
    rows: dict[File, list[Named]] = {}
    for file, each in match_images(named, path, matcher, into, report):
        if file in rows and not options.group_rows:
            raise DataError(
                f"{path}: {rows[file][0].where} and {each.where} both name {each.name!r}; "
                "pass --group-rows to keep all the rows of an image"
            )
        rows.setdefault(file, []).append(each)
    for file, group in rows.items():
        if options.group_rows:
            into.add(file, {}, [each.record for each in group])
        else:
            into.add(file, group[0].record)


def _add_by_folder(files: list[File], options: Options, into: Listing, report: Report) -> None:
    in_folders = [file for file in files if "/" in file.path]
    if options.image or not in_folders:
        for file in files:
            into.add(file, {})
        return
    if deeper := next((file for file in in_folders if file.path.count("/") > 1), None):
        report.note(f"the class is the first folder, though some images lie deeper, such as {deeper}")
    keeps_all = "label" in options.drop
    if len(in_folders) < len(files) and not keeps_all:
        report.note(f"{files[0].root} has images both in class folders and beside them; --drop label takes them all")
    for file in files if keeps_all else in_folders:
        into.add(file, {"label": file.path.partition("/")[0] if "/" in file.path else None})
