"""`open` and `Dataset`, and the `View` interface through which a loader reads samples."""

from chunkstore.datasets.blocks import Blocks
from chunkstore.datasets.dataset import Dataset, concat, contents, narrow, open
from chunkstore.datasets.foreign import ROOT_ARRAY_NAME, why_unreadable
from chunkstore.datasets.named_splits import SPLIT_NAMES, SplitChoice, purpose_of, refuse_mixed_splits, spellings_of
from chunkstore.datasets.opening import (
    FieldChoice,
    no_such_field,
    nodes_of,
    open_ome,
    open_table,
    override_fields,
    stamp_of,
)
from chunkstore.datasets.saving import read_stored_runs
from chunkstore.datasets.shapes import SampleSizes, read_shapes
from chunkstore.datasets.splits import number_values
from chunkstore.datasets.statistics import FieldSummary, channel_axis, has_real_numbers, summarize, validity_field
from chunkstore.datasets.stored import Stored
from chunkstore.datasets.view import View
from chunkstore.writing import SPLIT_FIELD

__all__ = [
    "ROOT_ARRAY_NAME",
    "SPLIT_FIELD",
    "SPLIT_NAMES",
    "Blocks",
    "Dataset",
    "FieldChoice",
    "FieldSummary",
    "SampleSizes",
    "SplitChoice",
    "Stored",
    "View",
    "channel_axis",
    "concat",
    "contents",
    "has_real_numbers",
    "narrow",
    "no_such_field",
    "nodes_of",
    "number_values",
    "open",
    "open_ome",
    "open_table",
    "override_fields",
    "purpose_of",
    "read_shapes",
    "read_stored_runs",
    "refuse_mixed_splits",
    "spellings_of",
    "stamp_of",
    "summarize",
    "validity_field",
    "why_unreadable",
]
