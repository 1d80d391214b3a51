"""Code shared by the layouts that come as many numbered files: WebDataset and Parquet."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence

from chunkstore.core import DataError, itemize
from converters.inputs import Entry, Tree
from converters.labels import Record
from converters.layouts.folder_names import MASK_WORD, split_in
from converters.layouts.samples import Samples
from converters.layouts.source import Source
from converters.layouts.splits import choose_splits
from converters.options import Options


def shards_in(source: Source, suffixes: tuple[str, ...]) -> list[str]:
    """The source's shard files. Empty if it also holds images, except those beside a repository's README."""
    shards = source.ending_in(*suffixes) if source.options.labels is None and not source.options.image else []
    is_repository = "README.md" in source.others and all("/" in name for name in shards)
    return shards if not source.images or (is_repository and source.folders == {""}) else []


def with_splits(shards: Sequence[tuple[Entry, str]], into: Samples) -> list[tuple[int, str | None]]:
    """The index and split of each shard that --split selects. The split comes from the name paired with the shard."""
    splits = [split_in(name) for _, name in shards]
    if all(splits):
        wanted = choose_splits(filter(None, splits), into.options, itemize(str(entry) for entry, _ in shards))
        return [(number, split) for number, split in enumerate(splits) if split in wanted]
    if any(splits):
        nameless = shards[splits.index(None)][0]
        into.report.note(f"the name of {nameless} tells no split, as those of other files do, so its 'split' is empty")
    return list(enumerate(splits))


def find_in_folder(source: Source, suffixes: tuple[str, ...], into: Samples) -> list[tuple[Entry, str]]:
    """The shards in a folder, each with its relative path, which may name its split."""
    tree, names = source.tree, shards_in(source, suffixes)
    folders = {"/".join(part for part in name.split("/")[:-1] if not split_in(part)): None for name in names}
    if len(folders) > 1:
        raise DataError(
            f"{tree} has shards in several folders ({itemize(folder or '.' for folder in folders)}), which may be "
            "versions of one data set; give as SOURCE those that are wanted"
        )
    stems = {posixpath.splitext(name)[0] for name in names}
    source.note_unread(into, {n for n in source.others if posixpath.splitext(n)[0].removesuffix("_stats") in stems})
    return [(Entry(tree, name), name) for name in names]


def roles_of(fields: Iterable[str], options: Options) -> dict[str, str]:
    """The role of each field, images first. If --drop names every field, all are kept."""
    names = list(fields)
    names = [name for name in names if name not in options.drop] or names
    masks = [name for name in names if MASK_WORD.search(name)]
    images = [name for name in names if name not in masks] or masks[:1]
    return dict.fromkeys(images, "image") | {name: "mask" for name in masks if name not in images}


def add_sample(tree: Tree, files: Mapping[str, str], record: Record, split: str | None, into: Samples) -> None:
    """Add one sample. `files` maps each image or mask field to a file name, and may include dropped fields."""
    first = Entry(tree, files[next(iter(into.roles))])
    if len(into.roles) > 1:
        into.sets[first] = {key: (files[key],) for key in into.roles}
    into.add(first, record | dict.fromkeys(files.keys() & set(into.options.drop) - into.roles.keys()), split=split)
