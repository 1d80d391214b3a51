"""From records to typed columns, one for each key."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import DataError, Field, UsageError, default_role, itemize, with_metadata
from converters.labels.cells import Cell, parse_cells, parse_class_cells, shows_decimal_commas
from converters.labels.classes import Classes, KnownClasses, check_class_names, class_name, is_class_key, read_classes
from converters.labels.documents import Record
from converters.labels.keys import value_at
from converters.labels.missing import fill_missing, is_spreadsheet_error
from converters.labels.naming import Naming
from converters.labels.values import Values, as_array, as_json, as_text, blank, class_values, infer_values, is_nan
from converters.options import Options
from converters.report import Report, count_text

SCATTERED_KEYS = 64  # An object whose keys number more than this, and seldom recur, is a lookup table.

_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.I)

# COCO's per-object fields, for a file that has no object to infer their types from.
_COCO_FIELDS = {
    "boxes": Field("float64", (4,)),
    "labels": Field("int64"),
    "category_id": Field("int64"),
    "area": Field("float64"),
    "iscrowd": Field("int64"),
    "annotation_id": Field("int64"),
    "segmentation": Field("json"),
}
_COCO_DTYPES = {name: _COCO_FIELDS[name].dtype for name in ("boxes", "area", "segmentation")}
_COCO_ZEROS = ("iscrowd", "keypoints", "num_keypoints")  # An object that lacks these is no crowd, and has no points.


class BadLabelsError(Exception):
    """Some samples have a label that does not fit its field. `args[0]` maps their rows to the reasons."""


class _Raw(NamedTuple):
    name: str
    key: str  # The name before --rename.
    values: list[Any]
    wanted: np.dtype[Any] | str | None


class LabelTyper:
    def __init__(
        self,
        options: Options,
        naming: Naming,
        stored: Mapping[str, Field],
        report: Report,
        known: KnownClasses,
        elsewhere: Sequence[Record],
    ) -> None:
        """`stored` has the fields of the store that is being appended to.

        `elsewhere` has the records of the source's other splits, whose classes count too.
        """
        self._known, self._elsewhere = known, elsewhere
        self._naming, self._stored, self._report = naming, stored, report
        self._given = {} if options.classes is None else read_classes(options.classes, options.encoding)
        self._given_was_used = False
        self._has_decimal_commas = False
        self._columns: dict[str, Values] = {}
        self._notes: list[str] = []  # Held back, since a fault may mean that the labels are typed again.

    def type_columns(
        self,
        records: Sequence[Record],
        groups: Sequence[Sequence[Record]],
        categories: dict[int, str] | None,
        usual: Mapping[str, Field] | None = None,
    ) -> dict[str, Values]:
        """Type each sample's record and objects. `usual` replaces COCO's fields as the default for objects.

        The objects' `labels` are ids among the `categories` or, if those are empty, the names of classes.
        """
        is_coco, usual = categories is not None, usual or _COCO_FIELDS
        objects = [each for group in groups for each in group]
        of_samples = list(self._flatten(records, "", "", {}))
        of_objects = list(self._flatten(objects, "", "", _COCO_DTYPES if is_coco else {}))
        if is_coco and not objects:
            names = {key: self._naming.final_name(key) for key in usual}
            of_objects = [_Raw(name, key, [], self._naming.dtype(name, key)) for key, name in names.items() if name]
        candidates = [raw.name for raw in of_samples + of_objects if self._may_be_class(raw, is_coco)]
        object_counts = [len(group) for group in groups]
        for raw, counts in [(raw, None) for raw in of_samples] + [(raw, object_counts) for raw in of_objects]:
            classes = self._pick_given_classes(raw.name, candidates)
            coco_key = raw.key if is_coco and counts is not None else None
            if coco_key == "labels" and categories:
                classes = _coco_classes(categories, classes, raw, object_counts)
            elif classes:
                _check_classes(raw, classes, counts)
            elif coco_key == "labels":
                classes = self._find_classes(raw, _names_in(raw.values))
            if raw.values:
                column = self._column(raw, classes, counts)
            else:
                field = replace(usual[raw.key], classes=classes.names if classes else None)
                column = self._cast(raw, Values(field, blank(field, 0)), counts)
            self._add(raw, column, counts, has_zeros=coco_key in _COCO_ZEROS)
        if self._given and not self._given_was_used:
            raise UsageError("--classes finds no field of classes; name one with --categorical")
        for note in self._notes:
            self._report.note(note)
        return self._columns

    def _flatten(
        self, records: Sequence[Any], prefix: str, key_prefix: str, dtypes: Mapping[str, Any]
    ) -> Iterator[_Raw]:
        keys = dict.fromkeys(key for record in records if record for key in record)
        names = {key: self._naming.final_name(key_prefix + key) for key in keys}
        kept = {key: name for key, name in names.items() if name is not None}
        self._naming.check_count(len(kept))
        by_key = {key: [record.get(key) if record else None for record in records] for key in kept}
        with_cells = {key for key, values in by_key.items() if any(isinstance(value, Cell) for value in values)}
        self._has_decimal_commas |= any(shows_decimal_commas(by_key[key]) for key in with_cells)
        for key, renamed in kept.items():
            name = prefix + key if renamed == key_prefix + key else renamed
            wanted = self._naming.dtype(name, key_prefix + key)
            if wanted is None:
                stored = self._stored.get(name)
                wanted = dtypes.get(key, stored.dtype if stored and isinstance(stored.dtype, str) else None)
            values = self._parse(_Raw(name, key_prefix + key, by_key.pop(key), wanted), key in with_cells)
            if wanted is None and _is_record(values):
                yield from self._flatten(values, f"{name}.", f"{key_prefix}{key}.", {})
            else:
                yield _Raw(self._naming.claim(name), key_prefix + key, values, wanted)

    def _parse(self, raw: _Raw, has_cells: bool) -> list[Any]:
        """Parse table cells, and replace spreadsheet errors and other markers of a missing value by None."""
        values, stored = raw.values, self._stored.get(raw.name)
        known = {
            *((stored and stored.classes) or ()),
            *(name for each in self._given.values() for name in (*each.names, *each.indices)),
        }
        is_class = self._naming.is_categorical(raw.name, raw.key) or (bool(known) and _has_class_key(raw))
        is_class |= stored is not None and stored.classes is not None
        # In JSON, text that looks like an error is one only among classes or numbers.
        if not isinstance(raw.wanted, str) and (has_cells or is_class or _has_class_key(raw) or _has_numbers(values)):
            values = [None if is_spreadsheet_error(value) and value not in known else value for value in values]
        if has_cells:
            if is_class or (_has_class_key(raw) and not isinstance(raw.wanted, str)):
                values = parse_class_cells(values, known)
            values = parse_cells(raw.name, values, raw.wanted, self._has_decimal_commas)
        kinds = set(map(type, values))
        # pandas marks a gap with NaN, whatever the column holds. Among numbers it can stay one.
        is_whole = isinstance(raw.wanted, np.dtype) and raw.wanted.kind in "biu"
        is_whole |= _has_class_key(raw) and int in kinds and all(type(v) is not float or is_nan(v) for v in values)
        if float in kinds and str(raw.wanted) != "json" and (is_class or is_whole or kinds & {str, bool, list, dict}):
            values = [None if is_nan(value) else value for value in values]
        return values

    def _may_be_class(self, raw: _Raw, is_coco: bool) -> bool:
        return (
            self._naming.is_categorical(raw.name, raw.key) or _has_class_key(raw) or (is_coco and raw.key == "labels")
        )

    def _pick_given_classes(self, name: str, candidates: list[str]) -> Classes | None:
        classes = self._given.get(name)
        if len(self._given) == 1 and name in candidates and self._given.keys().isdisjoint(candidates):
            chosen = [each for each in candidates if each.lower() in ("label", "labels")] or candidates
            if len(chosen) > 1:
                raise UsageError(f"--classes could be for {itemize(map(repr, chosen))}; --rename its field to label")
            classes = next(iter(self._given.values())) if name == chosen[0] else None
        self._given_was_used |= classes is not None
        return classes

    def _column(self, raw: _Raw, classes: Classes | None, counts: list[int] | None) -> Values:
        if classes is None and raw.key in self._known.listed and not isinstance(raw.wanted, str):
            classes = Classes.of(self._known.listed[raw.key])
        is_asked = classes is not None or self._naming.is_categorical(raw.name, raw.key)
        if isinstance(raw.wanted, str) and not is_asked:
            return (as_text if raw.wanted == "text" else as_json)(raw.values)
        stored = self._stored.get(raw.name)
        known = set(stored.classes) if stored and stored.classes is not None else None
        if classes is None and (is_asked or _has_class_key(raw) or known is not None):
            labels = class_values(raw.values) or set()
            names = set(map(class_name, labels)) - {""}
            if names and (is_asked or all(isinstance(label, str) for label in labels) or names <= (known or set())):
                classes = self._find_classes(raw, names)
                if not is_asked and not any(isinstance(value, list) for value in raw.values):
                    certain = {*map(class_name, self._known.folders), *(known or ())}
                    check_class_names(raw.name, {*classes.names, *certain}, certain)
        if classes:  # As in a table, a blank label is a missing one.
            raw.values[:] = [None if isinstance(value, str) and not value.strip() else value for value in raw.values]
        if is_asked and any(isinstance(value, list) for value in raw.values):
            raw.values[:] = [value if value is None or isinstance(value, list) else [value] for value in raw.values]
        column = classes and as_array(raw.values, classes, raw.name)
        if is_asked and not column:
            raise DataError(
                f"{raw.name!r} cannot become class indices: its values are not all labels, or all lists of labels"
            )
        column = self._cast(raw, column or infer_values(raw.values), counts)
        if str(column.field.dtype) == "json" and _has_class_key(raw) and _has_mixed_labels(raw.values):
            advice = f"--categorical '{raw.name}' makes them all classes"
            self._notes.append(f"{raw.name!r} has labels of several kinds, and is kept as JSON; {advice}")
        elif isinstance(column.field.dtype, str) and (odd := _find_text_among_numbers(raw.values)) is not None:
            self._notes.append(
                f"{raw.name!r} is mostly numbers, but is kept as {column.field.dtype} because of {odd!r:.60}"
            )
        return column

    def _find_classes(self, raw: _Raw, names: set[str]) -> Classes:
        """Number the classes of all splits, training ones first, so that a store of that split alone agrees."""

        def names_of(records: Sequence[Record]) -> set[str]:
            path = tuple(raw.key.split("."))
            values = [record[raw.key] if raw.key in record else value_at(record, path) for record in records]
            try:
                values = self._parse(raw._replace(values=values), any(isinstance(value, Cell) for value in values))
            except DataError:  # A fault in another split stops nothing.
                return set()
            return _names_in(values)

        first = names_of(self._known.training)
        ordered = [*sorted(first), *sorted((names | names_of(self._elsewhere)) - first)]
        self._note_similar(raw.name, ordered)
        return Classes.of(ordered)

    def _note_similar(self, name: str, classes: Sequence[str]) -> None:
        folded = {each: unicodedata.normalize("NFKC", each).casefold().rstrip(".") for each in classes}
        uses = Counter(folded.values())
        if similar := [repr(each) for each in classes if uses[folded[each]] > 1]:
            self._notes.append(
                f"{name!r} has classes that differ only in letter case, width or a final dot, and stay apart: "
                f"{itemize(similar, 6)}"
            )

    def _cast(self, raw: _Raw, column: Values, counts: list[int] | None) -> Values:
        if not isinstance(dtype := raw.wanted, np.dtype):
            return column
        try:
            return _in_dtype(raw.values, column, dtype)
        except DataError as error:
            start = f"{raw.name!r} cannot be stored as {dtype}: "
            if column.field.classes is None:
                _blame(raw.values, lambda value: _in_dtype([value], infer_values([value]), dtype), start, counts)
            raise DataError(f"{start}{error}") from None

    def _add(self, raw: _Raw, column: Values, counts: list[int] | None, has_zeros: bool = False) -> None:
        is_list = not isinstance(column.values, np.ndarray)
        is_json = str(column.field.dtype) == "json" or (counts is not None and is_list)
        made = {raw.name: column}
        if not is_json and (missing := sum(value is None for value in raw.values)):  # JSON has null for this.
            name = f"{raw.name}.valid"
            self._notes.append(f"{raw.name!r} has {count_text(missing, 'missing value')}, marked in {name!r}")
            present = np.array([value is not None for value in raw.values])
            made[self._naming.claim(name)] = Values(Field("bool"), present)
            if not has_zeros:
                dtype, stored = raw.wanted if isinstance(raw.wanted, np.dtype) else None, self._stored.get(raw.name)
                made[raw.name] = fill_missing(
                    raw.name, column, present, is_class=_has_class_key(raw), dtype=dtype, stored=stored
                )
        for name, each in made.items():
            each = each if counts is None else each.group_by_sample(raw.values, counts)
            field = with_metadata(each.field, per_object=counts is not None)
            self._columns[name] = Values(replace(field, role=_role(name, raw.key, field)), each.values)


def _blame(values: Sequence[Any], check: Callable[[Any], object], start: str, counts: list[int] | None) -> None:
    """Raise for the samples whose values fail the check. If all fail, the fault is the column's or the option's."""
    reasons: dict[str, str | None] = {}  # Labels repeat, so each is checked once.
    rows = range(len(values)) if counts is None else np.repeat(range(len(counts)), counts).tolist()
    faults: dict[int, str] = {}
    for row, value in zip(rows, values, strict=True):
        if value is None:
            continue
        if (key := repr(value)) not in reasons:
            try:
                check(value)
                reasons[key] = None
            except DataError as error:
                reasons[key] = f"{start}{error}"
        if reason := reasons[key]:
            faults.setdefault(row, reason)
    if faults and None in reasons.values():
        raise BadLabelsError(faults)


def _check_classes(raw: _Raw, classes: Classes, counts: list[int] | None) -> None:
    def check(value: Any) -> None:
        if not (isinstance(value, str) and not value.strip()):
            for label in class_values([value]) or ():
                classes.index(label, raw.name)

    _blame(raw.values, check, "", counts)


def _in_dtype(values: Sequence[Any], column: Values, dtype: np.dtype[Any]) -> Values:
    column = _force_numeric(values, dtype) if isinstance(column.field.dtype, str) else column
    return column.in_dtype(dtype, np.array([value is not None for value in values], bool))


def _has_mixed_labels(values: Sequence[Any]) -> bool:
    kinds = set(map(type, values)) - {type(None)}
    return str in kinds and len(kinds) > 1 and class_values(values) is not None


def _role(name: str, key: str, field: Field) -> str | None:
    """A label's role. It is never an image, whatever its name, and it is boxes only if its last axis is 4."""
    if "boxes" in (name, key) and field.shape[-1:] == (4,) and str(field.dtype) != "bool":
        return "boxes"
    return "other" if default_role(name) and field.shape else None


def _find_text_among_numbers(values: Sequence[Any]) -> str | None:
    texts = [value for value in values if isinstance(value, str) and not _NUMBER.fullmatch(value)]
    numbers = sum(isinstance(value, int | float | str) for value in values) - len(texts)
    return texts[0] if 0 < len(texts) < numbers else None


def _has_class_key(raw: _Raw) -> bool:
    return is_class_key(raw.name) or is_class_key(raw.key)


def _has_numbers(values: Sequence[Any]) -> bool:
    return not {int, float, bool}.isdisjoint(map(type, values))


def _names_in(values: Sequence[Any]) -> set[str]:
    return set(map(class_name, class_values(values) or ())) - {""}


def _is_record(values: Sequence[Record | None]) -> bool:
    if not all(value is None or isinstance(value, dict) for value in values):
        return False
    uses = Counter(key for value in values if value for key in value)
    is_scattered = len(uses) > SCATTERED_KEYS and 10 * uses.total() < len(uses) * len(values)
    return bool(uses) and not is_scattered and not any(key.lstrip("-").isdecimal() for key in uses)


def _force_numeric(values: Sequence[Any], dtype: np.dtype[Any]) -> Values:
    """Convert a column that was typed as text or JSON to the numeric --dtype, or raise."""
    present = [value for value in values if value is not None]
    if dtype == np.uint64 and all(type(value) is int and 0 <= value < 2**64 for value in present):
        return Values(Field(dtype), np.array([value or 0 for value in values], dtype))
    if not present:
        return Values(Field(dtype), blank(Field(dtype), len(values)))
    odd = next((value for value in present if type(value) not in (int, float) or abs(value) > 2**53), present[0])
    raise DataError(f"it holds {odd!r:.60}")


def _coco_classes(categories: dict[int, str], given: Classes | None, raw: _Raw, counts: list[int]) -> Classes:
    classes = given or Classes.of(name for _, name in sorted(categories.items()))
    indices = classes.for_categories(categories)
    # A category with no index is replaced by its name, so that the error shows the name.
    labels = [key and indices.get(key, categories[int(key)]) for key in raw.values]
    _check_classes(raw._replace(values=labels), Classes(classes.names, {}), counts)
    for label in {label for label in labels if isinstance(label, str)}:
        classes.index(label, raw.name)
    return Classes(classes.names, indices, by_position=False)
