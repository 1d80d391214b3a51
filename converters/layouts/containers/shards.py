"""What data sets that come as many numbered files have in common."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence

from chunkstore.core import DataError, listing
from chunkstore.formats import SUFFIXES
from converters.inputs import Entry, Input, Tree, suffix_of
from converters.labels import Record
from converters.layouts.folder_names import split_in
from converters.layouts.samples import Samples
from converters.layouts.splits import chosen, note_passed_over
from converters.options import Options

FOR_FOLDERS = ("slices", "labels", "image", "path_key", "group_rows")

_MASK_WORDS = re.compile(r"(?<![a-z])(masks?|seg|segmentations?|annotations?|labels?)(?![a-z])")


def shards_in(tree: Tree, suffixes: tuple[str, ...], options: Options) -> list[str]:
    """None where there are images, which are then the samples. A picture for a README does not count."""
    shards = [name for name in tree.names if name.lower().endswith(suffixes)]
    if not shards or options.image or options.labels is not None:
        return []
    images = [name for name in tree.names if suffix_of(name) in SUFFIXES]
    is_repository = "README.md" in tree.names and all("/" in name for name in shards)
    return shards if not images or (is_repository and not any("/" in name for name in images)) else []


def with_splits(shards: Sequence[tuple[Entry, str]], into: Samples) -> list[tuple[int, str | None]]:
    """The number and the split of each shard that is to be read, from the names that go with them."""
    splits = [split_in(name) for _, name in shards]
    if all(splits):
        wanted = chosen(filter(None, splits), into.options, listing(str(entry) for entry, _ in shards))
        return [(number, split) for number, split in enumerate(splits) if split in wanted]
    if any(splits):
        nameless = shards[splits.index(None)][0]
        into.report.note(f"the name of {nameless} tells no split, as those of other files do, so its 'split' is empty")
    return list(enumerate(splits))


def of_folder(given: Input, suffixes: tuple[str, ...], into: Samples) -> list[tuple[Entry, str]]:
    """Each shard, with the name that may tell its split."""
    assert given.tree is not None
    tree, names = given.tree, shards_in(given.tree, suffixes, into.options)
    folders = {"/".join(part for part in name.split("/")[:-1] if not split_in(part)): None for name in names}
    if len(folders) > 1:
        raise DataError(
            f"{tree} has shards in several folders ({listing(folder or '.' for folder in folders)}), which may be "
            "versions of one data set; give as SOURCE those that are wanted"
        )
    stems = {posixpath.splitext(name)[0] for name in names}
    others = (name for name in tree.names if posixpath.splitext(name)[0].removesuffix("_stats") not in stems)
    note_passed_over(tree, others, "shards", into)
    return [(Entry(tree, name), name) for name in names]


def roles_of(pictures: Iterable[str], options: Options) -> dict[str, str]:
    """Images first, since a sample's first file gives its path and its size. The last one cannot be dropped."""
    names = list(pictures)
    names = [name for name in names if name not in options.drop] or names
    masks = [name for name in names if _MASK_WORDS.search(name.lower())]
    images = [name for name in names if name not in masks] or masks[:1]
    return dict.fromkeys(images, "image") | {name: "mask" for name in masks if name not in images}


def add_sample(tree: Tree, files: Mapping[str, str], record: Record, split: str | None, into: Samples) -> None:
    """`files` has a name for each of the roles, and perhaps for pictures that are dropped."""
    first = Entry(tree, files[next(iter(into.roles))])
    if len(into.roles) > 1:
        into.sets[first] = {key: (files[key],) for key in into.roles}
    into.add(first, record | dict.fromkeys(files.keys() & set(into.options.drop) - into.roles.keys()), split=split)
