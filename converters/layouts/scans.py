"""NIfTI and DICOM files, the series that DICOM files form, and files that hold several arrays."""

import posixpath
import re
from collections.abc import Collection, Iterable, Sequence

from chunkstore.core import UsageError
from chunkstore.formats import DICOM_SUFFIXES, HOLDER_SUFFIXES, NIFTI_SUFFIXES, is_dicom, series_of
from converters.inputs import Entry, Input, Tree, suffix_of
from converters.labels import read_json
from converters.layouts.patterns import patterns_of
from converters.layouts.samples import Samples, series_names
from converters.options import Options

TOP = "."  # The name of a series that lies directly in its SOURCE.

# DICOM files are often named by a number or a UID. A file with a suffix of any other kind is not opened.
_ORDINARY_SUFFIX = re.compile(r"\.(?!img$)[a-z][a-z0-9]{0,7}")


def may_be_dicom(name: str) -> bool:
    suffix = suffix_of(name)
    return suffix in DICOM_SUFFIXES or not (suffix in NIFTI_SUFFIXES or _ORDINARY_SUFFIX.fullmatch(suffix))


def suits_alone(given: Input, options: Options) -> bool:
    return given.entry is not None and suffix_of(given.entry.name) in NIFTI_SUFFIXES | DICOM_SUFFIXES


def add_alone(inputs: Sequence[Input], into: Samples) -> None:
    """Files that are each a SOURCE."""
    refused = ["labels", "path_key", "group_rows", "image", "mask", "slices"]
    into.options.refuse(refused, f"applies to a folder, and {inputs[0].name} is a file; give its folder")
    for entry in filter(None, (each.entry for each in inputs)):
        into.add(entry, {})


class Scans:
    """Those of one tree."""

    def __init__(self, tree: Tree, into: Samples) -> None:
        self._tree, self._into, options = tree, into, into.options
        self._patterns = patterns_of(options)
        self._files, self._holders, self._folders = list[str](), list[str](), dict[str, list[str]]()
        held = {suffix_of(pattern.file) for pattern in self._patterns if pattern.array}
        empty = list[str]()
        for name in tree.names:
            if (suffix := suffix_of(name)) in held:
                self._holders.append(name)
            elif suffix in NIFTI_SUFFIXES:
                self._files.append(name)
            elif suffix in DICOM_SUFFIXES or (may_be_dicom(name) and self._is_dicom(name, empty)):
                self._files.append(name)
                self._folders.setdefault(posixpath.dirname(name) or TOP, []).append(name)
        for name in empty:  # A slice that failed to copy must not be taken for a stray file.
            others = self._folders.get(posixpath.dirname(name) or TOP, [])
            if len(others) > 1 and _form(name) in map(_form, others):
                others.append(name)
                self._files.append(name)
        self.names = frozenset(self._files + self._holders)
        self._holders += tree.zarr_folders() if ".zarr" in held else []
        if options.slices and not self._folders:
            raise UsageError(f"--slices applies to DICOM files, and {tree} holds none")
        if options.slices:
            self._folders = {}

    def _is_dicom(self, name: str, empty: list[str]) -> bool:
        """Adds its name to `empty` if there is nothing to tell by."""
        try:
            with self._tree.open(name) as file:
                if is_dicom(file):
                    return posixpath.basename(name).upper() != "DICOMDIR"
                empty += [name] * (not file.read(1))
                return False
        except OSError:
            return False

    def joined(self, images: list[str]) -> list[str]:
        """The images, with every file and series that may be a sample or part of one."""
        if not (self._files or self._holders):
            return images
        named = set() if self._patterns else set(self._folders)
        for pattern in self._patterns:
            named.update(filter(pattern.matches, self._folders))
        in_series = {name for folder in named if self._patterns for name in self._folders[folder]}
        return _in_order([*images, *named, *self._holders, *(name for name in self._files if name not in in_series)])

    def choose_samples(self, images: list[str], is_labelled: bool) -> list[str]:
        """Without patterns, either a folder is a sample or its files are. Where there are labels, they decide."""
        folders = [name for name in images if name in self._folders]
        series = {name for name in folders if is_labelled or self._is_series(name)}
        for name in series:
            self._into.sets[Entry(self._tree, name)] = {"image": self.files_of(name)}
        gone = set(folders) - series
        gone.update(name for folder in series if not is_labelled for name in self._folders[folder])
        return [name for name in images if name not in gone]

    def _is_series(self, folder: str) -> bool:
        """Radiographs, say, share a folder and each have a series of their own."""
        seen = set()
        for name in self._folders[folder]:
            try:
                with self._tree.open(name) as file:
                    series = series_of(file)
            except OSError:
                continue
            if series is not None and series in seen:
                return True
            seen.add(series)
        return False

    def files_of(self, name: str) -> tuple[str, ...]:
        return series_names(name, self._folders[name]) if name in self._folders else (name,)

    def labelling(self, label_files: list[str]) -> list[str]:
        """Without the dataset.json of nnU-Net and the Decathlon, which describes no one case."""
        if self._patterns and self._into.options.labels is None and "dataset.json" in label_files:
            document = read_json(Entry(self._tree, "dataset.json"), self._into.options.encoding)
            if isinstance(document, dict) and "numTraining" in document and not _has_labels(document.get("training")):
                return [name for name in label_files if name != "dataset.json"]
        return label_files


def _has_labels(cases: object) -> bool:
    """Whether any of these records does more than name files."""
    records = [each for each in cases if isinstance(each, dict)] if isinstance(cases, list) else []
    values = (value for record in records for value in record.values())
    return any(isinstance(value, int | float) or (isinstance(value, str) and not suffix_of(value)) for value in values)


def _form(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: name.split("/"))


def holder_hint(suffixes: Collection[str]) -> str:
    """For a tree that holds no image, but files with these suffixes."""
    suffix = min(HOLDER_SUFFIXES.intersection(suffixes), default=None)
    return f"; to take an array from each file, name it as in --image 'image={{name}}{suffix}::ARRAY'" * bool(suffix)


def left_out(files: Sequence[Entry], taken: Collection[Entry], into: Samples) -> list[Entry]:
    """Labels may name a series or its files, and what they leave out is counted in the same way."""
    named = {} if into.options.image else {file: into.sets[file]["image"] for file in files if file in into.sets}
    folders = [file for file, names in named.items() if len(names) > 1]
    members = {each: [Entry(each.tree, name) for name in named[each][1:]] for each in folders}
    if any(folder in taken for folder in folders):
        counted_elsewhere = {file for each in members.values() for file in each}
        counted_elsewhere.update(folder for folder in folders if any(file in taken for file in members[folder]))
    else:
        counted_elsewhere = set(folders)
    return [file for file in files if file not in taken and file not in counted_elsewhere]
