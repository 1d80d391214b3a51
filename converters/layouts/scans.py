"""NIfTI and DICOM files, the series that DICOM files form, and files that hold several arrays."""

import posixpath
import re
from collections.abc import Collection, Sequence

from chunkstore.core import UsageError
from chunkstore.formats import DICOM_SUFFIXES, NIFTI_SUFFIXES, is_dicom, series_of
from converters.inputs import Tree, suffix_of
from converters.layouts.patterns import Pattern
from converters.layouts.samples import SERIES_MARK

TOP = "."  # The name of a series that lies directly in its SOURCE.

# DICOM files are often named by a number or a UID. A file with a suffix of any other kind is not opened.
_ORDINARY_SUFFIX = re.compile(r"\.(?!img$)[a-z][a-z0-9]{0,7}")


class Scans:
    """The NIfTI and DICOM files of one tree."""

    def __init__(self) -> None:
        self.series: dict[str, list[str]] = {}  # The DICOM files of each folder, which may or may not be one series.

    def find(self, tree: Tree, names: Sequence[str], patterns: Sequence[Pattern], are_slices: bool) -> set[str]:
        """The scans among `names`, and the files from which the patterns take an array."""
        held = {suffix_of(pattern.file) for pattern in patterns if pattern.array}
        found, empty = set(tree.zarr_folders() if ".zarr" in held else ()), list[str]()
        for name in names:
            if (suffix := suffix_of(name)) in held or suffix in NIFTI_SUFFIXES:
                found.add(name)
            elif suffix in DICOM_SUFFIXES or (not _ORDINARY_SUFFIX.fullmatch(suffix) and _is_dicom(tree, name, empty)):
                self.series.setdefault(_folder(name), []).append(name)
        for name in empty:  # A slice that failed to copy must not be taken for a stray file.
            others = self.series.get(_folder(name), [])
            if len(others) > 1 and _without_numbers(name) in map(_without_numbers, others):
                others.append(name)
        found.update(*self.series.values())
        if are_slices and not self.series:
            raise UsageError(f"--slices applies to DICOM files, and {tree} holds none")
        if are_slices:
            self.series = {}
        return found

    def folders_of(self, images: list[str]) -> set[str]:
        return self.series.keys() & map(_folder, images) if self.series else set()

    def with_folders(self, images: list[str], folders: Collection[str], keeps_slices: bool = False) -> list[str]:
        """The images, and these folders in place of their slices or beside them."""
        slices = set() if keeps_slices else {name for folder in folders for name in self.series[folder]}
        kept = (name for name in images if name not in slices)
        return sorted([*kept, *folders], key=lambda name: name.split("/")) if folders else images

    def join_series(self, tree: Tree, images: list[str]) -> list[str]:
        folders = [folder for folder in self.folders_of(images) if _is_series(tree, self.series[folder])]
        return self.with_folders(images, folders)

    def files_of(self, name: str) -> tuple[str, ...]:
        """The file names of an image, as `Samples.sets` holds them. A series is its folder, then its slices."""
        return (name + SERIES_MARK, *self.series[name]) if name in self.series else (name,)


def _folder(name: str) -> str:
    return posixpath.dirname(name) or TOP


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _is_dicom(tree: Tree, name: str, empty: list[str]) -> bool:
    """Test a file's first bytes. An empty file cannot be told, so its name is added to `empty`."""
    try:
        with tree.open(name) as file:
            if is_dicom(file):
                return posixpath.basename(name).upper() != "DICOMDIR"
            if not file.read(1):
                empty.append(name)
    except OSError:
        pass
    return False


def _is_series(tree: Tree, names: list[str]) -> bool:
    """Whether two of these files share a series. Radiographs may share a folder, and each be a series of one."""
    seen = set()
    for name in names:
        try:
            with tree.open(name) as file:
                series = series_of(file)
        except OSError:
            continue
        if series is not None and series in seen:
            return True
        seen.add(series)
    return False
