"""Where bytes come from: a `Tree` of files, each an `Entry`; and arrays that are read by rows.

Nothing else in the converters looks at a source through the file system.
"""

from converters.inputs.arrays import ArrayInput, Arrays, Change
from converters.inputs.folder import local, local_entry
from converters.inputs.kinds import Input, checked_sources, open_input
from converters.inputs.spans import Scratch
from converters.inputs.store import is_store, store_arrays, store_fields
from converters.inputs.tree import Entry, Tree, suffix_of

__all__ = [
    "ArrayInput",
    "Arrays",
    "Change",
    "Entry",
    "Input",
    "Scratch",
    "Tree",
    "checked_sources",
    "is_store",
    "local",
    "local_entry",
    "open_input",
    "store_arrays",
    "store_fields",
    "suffix_of",
]
