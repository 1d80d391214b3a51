"""The splits that a data set was published with, which its field `split` names."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from chunkstore.core import Indices, UsageError, itemize
from chunkstore.datasets.stored import Stored
from chunkstore.datasets.view import View
from chunkstore.writing import SPLIT_FIELD

SplitChoice = str | Sequence[str]

SPLIT_NAMES = frozenset({"train", "val", "valid", "validation", "test"})

# In order of precedence: `trainval` is for training, and `test-dev` for testing.
_PURPOSES = {
    "train": re.compile("(pre)?train(ing)?(val)?|trn|tr"),
    "test": re.compile("(public|private)?test(ing|s|dev|[abc12])?|tst|te|ts|hold|holdout|held|heldout"),
    "val": re.compile("(mini)?val|valid|validat(e|ion|ing)|va|dev|devel|development|eval|evaluation"),
}
SAMPLES_AT_ONCE = 65536


def purpose_of(name: str) -> str | None:
    """Whether a split is for "train", "val" or "test", by the words in a name such as `Training` or `val2017`."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    stems = [re.sub("(set|data|images)$", "", word) for word in words]
    return next((purpose for purpose, pattern in _PURPOSES.items() if any(map(pattern.fullmatch, stems))), None)


def spellings_of(wanted: str, names: Iterable[str]) -> list[str]:
    """The names that mean this split. Letter case and spelling matter only where they tell two apart."""
    names = list(names)
    if alike := [name for name in names if name.casefold() == wanted.casefold()]:
        return [wanted] if wanted in alike else alike
    is_general = wanted.casefold() in SPLIT_NAMES  # `test_a` must not find `test_b`.
    return [name for name in names if is_general and purpose_of(name) == purpose_of(wanted)]


def select_split(view: View, split: SplitChoice | None) -> View:
    """The samples of one split, a list of them, or "all". Splits that are chosen together may later be shuffled."""
    if split is None:
        return view
    wanted = [split] if isinstance(split, str) else split
    if not isinstance(wanted, Collection) or not len(wanted) or not all(isinstance(name, str) for name in wanted):
        raise UsageError(f"split is a name, such as 'train', a list of names, or 'all', not {split!r:.60}")
    view = view.detach()  # The stores are marked below, which must not affect the original view.
    stores = view.stores
    if isinstance(split, str) and split == "all":
        for store in stores:
            store.may_mix = True
        return view
    columns = {store: column for store in stores if (column := _split_column(store))}
    if lacking := [store.name for store in stores if store not in columns]:
        raise UsageError(
            f"{lacking[0]} has no field 'split' of text or classes to find {split!r} in; "
            "for random parts, see Dataset.split"
        )
    # A number for each name in each store, since joined stores may spell one split differently.
    numbers, found = {store: dict[str, int]() for store in stores}, np.zeros(view.length, np.int64)
    count = itertools.count()
    for store, indices, names in _read_names(view, columns):
        numbers[store] |= {name: next(count) for name in dict.fromkeys(names) if name not in numbers[store]}
        found[indices] = [numbers[store][name] for name in names]
    present = list(dict.fromkeys(name for names in numbers.values() for name in names))
    if absent := [name for name in wanted if not spellings_of(name, present)]:
        raise UsageError(f"{view.name} has no split {absent[0]!r}; it has {itemize(map(repr, present), 10) or 'none'}")
    for store in stores:
        store.chosen_splits = {each for name in wanted for each in spellings_of(name, numbers[store])}
        store.may_mix |= len(wanted) > 1 and "train" in map(purpose_of, wanted)
    chosen = [numbers[store][name] for store in stores for name in store.chosen_splits or ()]
    return view.subset(np.flatnonzero(np.isin(found, chosen)))


def refuse_mixed_splits(view: View, action: str) -> None:
    """Raise if training samples lie among validation or test ones, and `split` has not chosen them together.

    `action` is what would mix them, such as "shuffle".
    """
    view, stores = view.without_repeats(), view.stores
    if all(store.may_mix for store in stores):
        return
    known = {store: _possible_names(store) for store in stores}
    if None not in known.values() and not _find_mix({store: names or () for store, names in known.items()}):
        return
    found = {store: set[str]() for store in stores}
    if isinstance(view, Stored) and (recorded := _recorded_names(view)) is not None:
        found[view].update(recorded)
    else:
        columns = {store: column for store in stores if (column := _split_column(store))}
        for store, _, names in _read_names(view, columns):
            if not found[store].issuperset(names):
                found[store].update(names)
                if _find_mix(found):
                    break
    if mix := _find_mix(found):
        raise UsageError(
            f"{action} would mix the splits {mix[0]!r} and {mix[1]!r} of {view.name}; give open or Loader "
            f"split={mix[0]!r} for the training samples alone, or split={list(mix)!r} or split='all' to mix them"
        )


def _find_mix(names: Mapping[Stored, Collection[str]]) -> tuple[str, str] | None:
    """Find a training split and a split that must stay apart from it."""
    training = [name for each in names.values() for name in each if purpose_of(name) == "train"]
    guarded = [name for store, each in names.items() if not store.may_mix for name in each]
    held_out = [name for name in guarded if purpose_of(name) in ("val", "test")]
    return (min(training), min(held_out)) if training and held_out else None


def _recorded_names(store: Stored) -> Collection[str] | None:
    return record.names if (record := store.record(SPLIT_FIELD)) else None


def _possible_names(store: Stored) -> Collection[str] | None:
    """The split names that a store's samples can have, if those are known without reading them."""
    if (names := _recorded_names(store) if store.chosen_splits is None else store.chosen_splits) is not None:
        return names
    column = _split_column(store)
    return () if column is None else column.fields[SPLIT_FIELD].classes


def _split_column(store: Stored) -> View | None:
    """A view of the field `split` alone, if it has a name for each sample."""
    if (column := store.open_field(SPLIT_FIELD)) is None:
        return None
    field = column.fields[SPLIT_FIELD]
    return column if str(field.dtype) == "text" or (field.classes is not None and not field.shape) else None


def _read_names(view: View, columns: Mapping[Stored, View]) -> Iterator[tuple[Stored, Indices, list[str]]]:
    """Yield a store, the indices of some of the view's samples in it, and their split names."""
    for indices in view.runs(SAMPLES_AT_ONCE):
        for store, positions, rows in view.by_store(indices):
            if column := columns.get(store):
                names, classes = column.read(rows)[SPLIT_FIELD], column.fields[SPLIT_FIELD].classes
                if classes is not None:
                    names = [classes[index] if 0 <= index < len(classes) else "" for index in names.tolist()]
                yield store, indices[positions], names
