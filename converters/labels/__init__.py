"""Reading label files into records, matching their names to images, and typing their columns as `Values`."""

from converters.labels.classes import read_classes
from converters.labels.documents import Record, check_nesting, read_json, read_text
from converters.labels.matching import Matcher
from converters.labels.naming import Naming
from converters.labels.records import Named, as_record, name_records, records_in
from converters.labels.tables import read_table
from converters.labels.typed import LabelTyper
from converters.labels.values import Values, blank, cast_values

__all__ = [
    "LabelTyper",
    "Matcher",
    "Named",
    "Naming",
    "Record",
    "Values",
    "as_record",
    "blank",
    "cast_values",
    "check_nesting",
    "name_records",
    "read_classes",
    "read_json",
    "read_table",
    "read_text",
    "records_in",
]
