"""Where the values of a field lie while an update brings them in, and once another has replaced them.

Each update has a tag. The checksums of its fields stay under /_chunkstore/crc-TAG for good. Their values lie at the
field's usual path while they are current, and otherwise aside, under /_chunkstore/values-TAG. What a store began with
has no tag. So any manifest, however old, leads to its own values.
"""

import hashlib
from dataclasses import replace

from chunkstore.storage.manifest import BOOKKEEPING, ArrayRecord, FieldRecord, Manifest


def next_groups(manifest: Manifest) -> tuple[str, str]:
    """Those of the next update's checksums and values. The next writer can so find what a killed update left."""
    history = repr([manifest.digest, [array.crc_path for array in manifest.arrays]])
    tag = hashlib.sha256(history.encode()).hexdigest()[:12]
    return f"/{BOOKKEEPING}/crc-{tag}", f"/{BOOKKEEPING}/values-{tag}"


def as_next(record: FieldRecord, manifest: Manifest) -> FieldRecord:
    """A new field's record, as part of the update that follows `manifest`."""
    checksums = next_groups(manifest)[0]
    return replace(record, arrays=tuple(replace(array, crc_path=checksums + array.path) for array in record.arrays))


def aside_group(record: ArrayRecord) -> str:
    """Put before the path of the array, or of its field."""
    checksums = str(record.crc_path).removesuffix(record.path).rpartition("/")[2]
    return f"/{BOOKKEEPING}/values{checksums.removeprefix('crc')}"


def as_now_stored(record: ArrayRecord, current: ArrayRecord | None) -> ArrayRecord:
    """An array of an earlier manifest, given what the latest has at its path."""
    if current is not None and current.crc_path == record.crc_path:
        return current
    return replace(record, path=aside_group(record) + record.path, crc_path=None) if record.crc_path else record
