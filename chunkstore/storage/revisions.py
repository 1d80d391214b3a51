"""Where a field's arrays are stored while an update writes them, and after a later update has replaced them.

Each update has a tag. The checksums of its fields stay under /_chunkstore/crc-TAG for good. Their values lie at the
field's usual path while they are current, and otherwise aside, under /_chunkstore/values-TAG. A store's original
fields have no tag. So any manifest, however old, leads to its own values.
"""

import hashlib
from dataclasses import replace

from chunkstore.storage.manifest import BOOKKEEPING, ArrayRecord, FieldRecord, Manifest


def next_groups(manifest: Manifest) -> tuple[str, str]:
    """The groups for the next update's checksums and values. They are predictable, for cleaning up after a crash."""
    history = repr([manifest.digest, [array.crc_path for array in manifest.arrays]])
    tag = hashlib.sha256(history.encode()).hexdigest()[:12]
    return f"/{BOOKKEEPING}/crc-{tag}", f"/{BOOKKEEPING}/values-{tag}"


def with_update_paths(record: FieldRecord, manifest: Manifest) -> FieldRecord:
    """Give a new field's record the checksum paths of the update that follows `manifest`."""
    checksums = next_groups(manifest)[0]
    return replace(record, arrays=tuple(replace(array, crc_path=checksums + array.path) for array in record.arrays))


def aside_group(record: ArrayRecord) -> str:
    """The group that holds this array while it is not current, as a prefix for its own or its field's path."""
    checksums = str(record.crc_path).removesuffix(record.path).rpartition("/")[2]
    return f"/{BOOKKEEPING}/values{checksums.removeprefix('crc')}"


def locate_record(record: ArrayRecord, current: ArrayRecord | None) -> ArrayRecord:
    """Find where an earlier manifest's array is now. `current` is what the latest manifest has at its path."""
    if current is not None and current.crc_path == record.crc_path:
        return current
    return replace(record, path=aside_group(record) + record.path, crc_path=None) if record.crc_path else record
