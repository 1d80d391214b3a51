"""Where bytes come from: a `Tree` of files, each an `Entry`; and arrays that are read by rows.

Nothing else in the converters looks at a source through the file system.
"""

from converters.inputs.arrays import ArrayInput, Arrays, Change
from converters.inputs.containers.archive import TAR_SUFFIXES, Archive, open_archive, reading
from converters.inputs.containers.npz import Rows, as_images, read_rows, unpack_rows
from converters.inputs.containers.packed import Packed
from converters.inputs.containers.parquet import ParquetFile
from converters.inputs.containers.spans import Scratch
from converters.inputs.folder import local, local_entry
from converters.inputs.kinds import Input, check_sources, open_input
from converters.inputs.store import is_store, store_arrays, store_fields, store_manifest
from converters.inputs.tree import Entry, Tree, stem_of, suffix_of

__all__ = [
    "TAR_SUFFIXES",
    "Archive",
    "ArrayInput",
    "Arrays",
    "Change",
    "Entry",
    "Input",
    "Packed",
    "ParquetFile",
    "Rows",
    "Scratch",
    "Tree",
    "as_images",
    "check_sources",
    "is_store",
    "local",
    "local_entry",
    "open_archive",
    "open_input",
    "read_rows",
    "reading",
    "stem_of",
    "store_arrays",
    "store_fields",
    "store_manifest",
    "suffix_of",
    "unpack_rows",
]
