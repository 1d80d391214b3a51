"""Writing stores: `Writer`, `update`, and the `Builder` beneath them and the converters."""

from chunkstore.storage import COMPRESSIONS, backend_for
from chunkstore.writing.builder import SPLIT_FIELD, Builder
from chunkstore.writing.columns import with_class_names
from chunkstore.writing.runs import Run, cut_runs, run_small_jobs, write_runs
from chunkstore.writing.sharded import ShardedField
from chunkstore.writing.updating import Updater, update
from chunkstore.writing.writer import Writer

__all__ = [
    "COMPRESSIONS",
    "SPLIT_FIELD",
    "Builder",
    "Run",
    "ShardedField",
    "Updater",
    "Writer",
    "backend_for",
    "cut_runs",
    "run_small_jobs",
    "update",
    "with_class_names",
    "write_runs",
]
