"""Converting archives, beside the folders that they would unpack into."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import converters
from benchmarks.data import COUNTS, Data, remove
from benchmarks.measuring import Contender, Run
from benchmarks.rows import Row

FORMATS = {".zip": "zip", ".tar": "tar", ".tar.gz": "gztar"}
KINDS = (*FORMATS, ".parquet")
ROWS_A_GROUP = 100  # As `datasets` writes images.


def _packed(data: Data, folder: Callable[[], Path], suffix: str) -> Path:
    return data.made(suffix, lambda path: shutil.make_archive(str(path)[: -len(suffix)], FORMATS[suffix], folder()))


def _write_parquet(data: Data, path: Path) -> None:
    import pyarrow.parquet

    files = data.jpegs()
    tables = (
        pyarrow.Table.from_pylist([{"image": {"bytes": file.read_bytes()}, "label": label} for file, label in group])
        for group in (files[start : start + ROWS_A_GROUP] for start in range(0, len(files), ROWS_A_GROUP))
    )
    first = next(tables)
    # The photographs repeat, and a dictionary would hold each only once.
    with pyarrow.parquet.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def photographs_in(data: Data, suffix: str, count: int) -> Path:
    jpegs = replace(data, name="jpegs", scale=(count + 0.5) / COUNTS["jpegs"])
    if suffix in FORMATS:
        return _packed(jpegs, jpegs.jpeg_folder, suffix)
    return jpegs.made(suffix, partial(_write_parquet, jpegs))


def _conversion(data: Data, make_source: Callable[[], Path], **options: Any) -> Run:
    source = make_source()
    dest = data.folder / f"from-{source.name}.h5"

    def run() -> int:
        remove(dest)
        converters.convert(source, dest, **options)
        return len(data)

    return run


def rows(source: Path, work: Path, scale: float) -> Iterator[Row]:
    jpegs, few = Data(source, work, "jpegs", scale), Data(source, work, "mnist", scale / 6)
    for key, title, data, folder, options in (
        ("archives", "Converting JPEGs to 128×128", jpegs, jpegs.jpeg_folder, {"resize": (128, 128)}),
        ("small-archives", "Converting 28×28 PNG files", few, few.png_folder, {}),
    ):
        # The ratios are then the folder's rate over each archive's.
        sources = {"chunkstore HDF5": folder} | {
            f"from {each}": partial(_packed, data, folder, each) for each in FORMATS
        }
        contenders = [Contender(name, partial(_conversion, data, make, **options)) for name, make in sources.items()]
        yield Row(key, f"{title}, from a folder and its archives", contenders)
