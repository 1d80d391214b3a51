"""Parquet files, read once, a row group at a time. Their images go to the scratch file, to be read in any order."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from chunkstore.core import DataError, UsageError
from converters.inputs.containers.archive import reading, span_of
from converters.inputs.containers.packed import Member, Packed, bad_member, plain_name
from converters.inputs.containers.spans import EXPANDED_BYTES, PIECE_BYTES, Scratch, check_expansion
from converters.inputs.tree import Entry

ROWS_AT_ONCE = 64
ROW_BYTES = 256  # The least that a row takes once it is listed, however well it packs.


class ParquetFile:
    def __init__(self, entry: Entry, scratch: Scratch) -> None:
        try:
            import pyarrow.parquet
        except ImportError:
            raise UsageError(f"{entry} needs pyarrow: pip install 'chunkstore-loader[parquet]'") from None
        self._entry, self._scratch, self._arrow = entry, scratch, pyarrow
        self._members: dict[str, Member] = {}
        self.tree = Packed(entry.tree.shown / entry.name, self._members)  # Of the images that `rows` has given.
        with reading(entry):
            self._span, self._stamp = span_of(entry, scratch), entry.stat()[1]
        with self._open() as file:
            self._types = {field.name: field.type for field in file.schema_arrow}
            if len(self._types) < len(file.schema_arrow):
                raise DataError(f"{entry} has two columns of one name")
            described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
            self.features: dict[str, Any] = dict(described.get("info", {}).get("features", {}))

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            with self._span.open() as file:
                yield self._arrow.parquet.ParquetFile(
                    file, buffer_size=PIECE_BYTES, pre_buffer=False, page_checksum_verification=True
                )
        except DataError:
            raise
        except (self._arrow.ArrowException, OSError, ValueError, TypeError, AttributeError, OverflowError) as error:
            found = str(error).partition("\n")[0]
            raise DataError(f"{self._entry} is cut short, damaged or not Parquet ({found}); fetch it again") from None

    def _holds_bytes(self, kind: Any) -> bool:
        if hasattr(kind, "storage_type") or self._arrow.types.is_dictionary(kind):
            return self._holds_bytes(getattr(kind, "storage_type", None) or kind.value_type)
        fields = map(kind.field, range(kind.num_fields))
        return any(self._holds_bytes(each.type) for each in fields) if kind.num_fields else "binary" in str(kind)

    def columns(self) -> tuple[list[str], list[str], list[str]]:
        """The names of the image columns, the label columns, and other binary columns such as audio."""
        binary = [name for name, kind in self._types.items() if self._holds_bytes(kind)]
        images = [name for name in binary if self._is_image(name)]
        images = images or [name for name in binary if not self._types[name].num_fields]
        labels = [name for name in self._types if name not in binary]
        return images, labels, [name for name in binary if name not in images]

    def _is_image(self, name: str) -> bool:
        kind, feature = self._types[name], self.features.get(name)
        is_file = self._arrow.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
        return is_file and (not isinstance(feature, dict) or feature.get("_type", "Image") == "Image")

    def rows(self, images: Sequence[str], labels: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield each row as a dict, with each image replaced by its name in `tree`."""
        number = 0
        for batch in self._batches([*images, *labels]):
            for row in batch:
                for column in images:
                    row[column] = self._keep_image(row[column], column, number)
                number += 1
                yield row

    def _batches(self, columns: list[str]) -> Iterator[list[dict[str, Any]]]:
        with self._open() as file:
            groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
            declared = sum(max(group.total_byte_size, group.num_rows * ROW_BYTES) for group in groups)
            check_expansion(self._entry, declared, self._span.size)
            size = 0
            for number, group in enumerate(groups):
                left = group.num_rows
                # A value that repeats is stored once, so each row may be as large as its whole group.
                count = max(1, min(ROWS_AT_ONCE, EXPANDED_BYTES // max(1, group.total_byte_size)))
                for batch in file.iter_batches(count, [number], columns, use_threads=False):
                    check_expansion(self._entry, size := size + batch.nbytes, self._span.size)
                    batch.validate(full=True)
                    left -= batch.num_rows
                    yield batch.to_pylist()
                if left:
                    raise ValueError(f"row group {number} lacks rows")

    def _keep_image(self, value: Any, column: str, number: int) -> str:
        data, path = (value.get("bytes"), value.get("path")) if isinstance(value, dict) else (value, None)
        name = plain_name(path) if isinstance(path, str) else ""
        while not name or name in self._members:
            name = f"{name or self._entry.name.rpartition('/')[2]}#{column}#{number}"
        if isinstance(data, bytes):
            self._members[name] = Member(self._scratch.add([data]).open, len(data), self._stamp)
        else:
            self._members[name] = bad_member(f"row {number} holds " + ("only the image's path" if path else "no image"))
        return name
