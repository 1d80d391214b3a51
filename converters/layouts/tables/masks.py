"""Labels that name each image's mask file."""

from collections.abc import Sequence

from converters.inputs import Entry
from converters.labels import KeyPath, Matcher, Record, find_key, value_at, without
from converters.layouts.samples import Samples
from converters.layouts.tables.rows import SharedRecords


def add_masks(candidates: Sequence[Entry], start: int, into: Samples) -> set[Entry]:
    """Pair the samples from row `start` on with the masks that their labels name. Returns the mask files used."""
    if not (into.options.mask_keys and (images := set(into.files[start:]))):
        return set()
    # A mask often has its image's name, in another folder.
    matcher = Matcher([file for file in candidates if file not in images])
    first, faults, used = next(iter(into.roles)), dict[int, str](), set[Entry]()
    records = [*into.records[start:], *(each for objects in into.objects[start:] for each in objects)]
    keys = {
        field: find_key(records, name, "--mask", "the label file") for field, name in into.options.mask_keys.items()
    }
    into.roles |= dict.fromkeys(keys, "mask")
    shared = SharedRecords(into.options)
    for row, file in enumerate(into.files[start:], start):
        files = into.sets.setdefault(file, {first: (file.name,)})
        for field, key in keys.items():
            if isinstance(mask := _mask(file, [into.records[row], *into.objects[row]], key, matcher), str):
                faults.setdefault(row, mask)
            else:
                files[field] = into.sets.get(mask, {}).get(first, (mask.name,))  # A series has several.
                used.add(mask)
        into.records[row] = shared.share(without(into.records[row], *keys.values()))
        into.objects[row] = [without(each, *keys.values()) for each in into.objects[row]]
    into.leave_out(faults)
    return used


def _mask(image: Entry, records: list[Record], key: KeyPath, matcher: Matcher) -> Entry | str:
    """The mask file that an image's records name, or the reason why there is none."""
    names = list({repr(name): name for record in records if (name := value_at(record, key)) is not None}.values())
    if len(names) != 1:
        return f"its rows name different masks, {names[0]!r} and {names[1]!r}" if names else "it names no mask"
    files = [file for file in matcher.find(names[0]).files if file.tree is image.tree]
    if len(files) > 1:
        return f"its mask {names[0]!r} could be {files[0]} or {files[1]}"
    return files[0] if files else f"there is no mask {names[0]!r:.300} in {image.tree}"
