"""Which key of a label file's records names their images."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from chunkstore.core import MAX_FIELDS, DataError, itemize
from converters.labels.classes import CLASS_KEYS
from converters.labels.documents import Record, as_integer, probe
from converters.labels.label_file import LabelFile
from converters.labels.matching import Match, Matcher

OTHER_LABELS_ADVICE = "pass --labels with another file, or --labels none to convert the images without it"
FRAME_INDEX = "(index)"  # Holds the index of a pandas frame until the images are named.

KeyPath = tuple[str, ...]
Matches = dict[int, Match]  # By the record's index among those probed.

_IMAGE = re.compile(
    r"((.*[ _-])?(image|img|image|pic|photo)|file)[ _-]?(id|name|path|file(name)?|no|num|number|index|idx)?"
    r"|fname|path",
    re.I,
)
_IDENTIFIER = re.compile(r"id|name", re.I)
_MASK = re.compile(r"(^|[ _-])(masks?|seg|segmentation|gt)([ _-]|$|path|file|name)", re.I)
_INDEX = re.compile(rf"column 1|Unnamed: 0(\.\d+)?|{re.escape(FRAME_INDEX)}")


def is_image_key(key: KeyPath) -> bool:
    return bool(_IMAGE.fullmatch(key[-1])) and not _is_mask_key(key)


def _is_mask_key(key: KeyPath) -> bool:
    return bool(_MASK.search(key[-1]))


def _identifies(key: KeyPath) -> bool:
    return is_image_key(key) or bool(_IDENTIFIER.fullmatch(key[-1]))


def _show(key: KeyPath) -> str:
    return repr(".".join(key))


def leaves(record: Mapping[str, Any], prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the path and value of each item in a record that could name a file."""
    for key, value in record.items():
        if isinstance(value, dict) and len(prefix) < 3:
            yield from leaves(value, (*prefix, key))
        elif isinstance(value, str) or type(value) is int or (type(value) is float and _identifies((key,))):
            yield (*prefix, key), value


def value_at(record: Any, key: KeyPath) -> Any:
    for part in key:
        record = record.get(part) if isinstance(record, dict) else None
    return record


def without(record: Record, *keys: KeyPath) -> Record:
    """A copy of the record that lacks these keys, and any object that held nothing else."""
    rest = dict(record)
    for outer, *inner in keys:
        if inner and isinstance(rest.get(outer), dict):
            rest[outer] = without(rest[outer], tuple(inner))
        if not inner or rest.get(outer) == {}:
            rest.pop(outer, None)
    return rest


def as_name(value: Any, key: KeyPath, matcher: Matcher) -> Any:
    """Turn an id such as 2.0 back into 2. pandas writes integers that way once their column has a gap."""
    is_float = type(value) is float or (isinstance(value, str) and value.endswith(".0"))
    if is_float and _identifies(key) and not matcher.find(value).files and (number := as_integer(value)) is not None:
        return number
    return value


def matching_keys(records: Sequence[Record], matcher: Matcher) -> dict[KeyPath, Matches]:
    """Every key that names an image in a sample of the records."""
    found: dict[KeyPath, Matches] = {}
    for number, record in enumerate(probe(records)):
        for _, (key, value) in zip(range(2 * MAX_FIELDS), leaves(record), strict=False):
            if (match := matcher.find(as_name(value, key, matcher))).files:
                found.setdefault(key, {})[number] = match
    return found


def has_suffix(matches: Matches) -> bool:
    return any(match.has_suffix for match in matches.values())


def differ(one: Matches, other: Matches) -> bool:
    return any(one[number].files != match.files for number, match in other.items() if number in one)


def best_keys(found: Mapping[KeyPath, Matches]) -> list[KeyPath]:
    """The keys that match images about as well as the best one does, those with the most matches first."""

    # A column of small numbers also matches 0.png and 1.png, so it counts only when nothing does better.
    def strength(key: KeyPath) -> tuple[bool, int]:
        matches = found[key]
        return (True, len(matches)) if has_suffix(matches) else (False, len({m.files[0] for m in matches.values()}))

    best = max(map(strength, found), default=(False, 0))
    keys = [key for key in found if strength(key) == best or (strength(key)[0] and 2 * strength(key)[1] >= best[1])]
    return sorted(keys, key=lambda key: -len(found[key]))


def _loses_to(key: KeyPath, other: KeyPath, found: Mapping[KeyPath, Matches]) -> bool:
    """Whether to prefer `other`, because `key` looks like a mask, a URL, a row index or a class number."""
    own, theirs = found[key], found[other]
    if not differ(own, theirs) and all(match.is_address for match in own.values()):
        return own.keys() <= theirs.keys() and not all(match.is_address for match in theirs.values())
    if _is_mask_key(key):
        return not _is_mask_key(other) and (has_suffix(theirs) or _identifies(other)) and differ(own, theirs)
    if has_suffix(own) or has_suffix(theirs):  # `best_keys` decides.
        return False
    if _INDEX.fullmatch(key[-1]):
        return _identifies(other) and (differ(own, theirs) or key == ("column 1",))
    is_class = key[-1].lower() in CLASS_KEYS
    return is_class and differ(own, theirs) and (_identifies(other) or bool(_INDEX.fullmatch(other[-1])))


def choose_key(records: Sequence[Record], file: LabelFile) -> list[KeyPath]:
    """From a sample of the records, choose the key that names the images. Any pandas index to leave out follows it."""
    matcher, masks = file.matcher, file.options.mask_keys.values()
    found = {key: matches for key, matches in matching_keys(records, matcher).items() if ".".join(key) not in masks}
    kept = {key: found[key] for key in found if not any(_loses_to(key, other, found) for other in found)}
    if not kept:
        raise no_image_error(file, [value for _, value in leaves(records[0]) if isinstance(value, str)][:3])
    chosen, *rivals = best_keys(kept)
    if not is_image_key(chosen) and not has_suffix(kept[chosen]):
        rivals += filter(is_image_key, kept)
    for rival in rivals:
        if differ(kept[chosen], kept[rival]):
            advice = ", or read one as masks with --mask mask=KEY" if has_suffix(kept[rival]) else ""
            raise DataError(
                f"in {file}, {_show(chosen)} and {_show(rival)} name different images; "
                f"choose one with --path-key{advice}"
            )
    for key in _find_rival_keys(records, chosen, found, masks):
        if not has_suffix(kept[chosen]):  # Numbers and stems may match files by chance.
            raise DataError(
                f"in {file}, {_show(chosen)} matches the images best, but {_show(key)} is called as if it named "
                "them; choose one with --path-key"
            )
        file.note(f"{_show(chosen)} names the images, and not {_show(key)}; see --path-key")
    indexes = [key for key in found if key not in kept and _INDEX.fullmatch(key[-1]) and not has_suffix(found[key])]
    for key in set(indexes) - {(FRAME_INDEX,)}:
        file.note(f"{_show(chosen)} names the images; left out pandas' index, {_show(key)}")
    return [chosen, *indexes]


def _find_rival_keys(
    records: Sequence[Record], chosen: KeyPath, found: Mapping[KeyPath, Matches], masks: Collection[str]
) -> list[KeyPath]:
    """Other keys whose names, such as `image_id`, suggest that they and not `chosen` identify the images."""
    if is_image_key(chosen):
        return []
    others = [key for key in found if differ(found[chosen], found[key])]
    if has_suffix(found[chosen]):  # Against full file names, only a key that matches in every record counts.
        return [key for key in others if is_image_key(key) and len(found[key]) == len(records)]
    keys = dict.fromkeys(key for record in records for key, _ in leaves(record))
    unmatched = [key for key in keys if is_image_key(key) and key not in found and ".".join(key) not in masks]
    return unmatched + [key for key in others if _identifies(key) and not _identifies(chosen)]


def find_key(records: Iterable[Record], name: str, option: str, holder: object) -> KeyPath:
    """The key that an option names, in any letter case."""
    keys = {".".join(key): key for record in records for key, _ in leaves(record)}
    if found := keys.get(name) or {each.casefold(): key for each, key in keys.items()}.get(name.casefold()):
        return found
    raise DataError(f"{holder} has no key {name!r} for {option}; it has {itemize(map(repr, keys), 12) or 'none'}")


def no_image_error(file: LabelFile, examples: list[Any]) -> DataError:
    found = f", such as {itemize(f'{each!r:.80}' for each in examples)}," if examples else ""
    return DataError(f"nothing in {file}{found} names an image (one is {file.matcher.files[0]}); {OTHER_LABELS_ADVICE}")
