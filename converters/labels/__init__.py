"""Reading label files into records, matching their names to images, and typing their columns as `Values`."""

from converters.labels.classes import KnownClasses, is_class_key, read_classes
from converters.labels.documents import (
    Record,
    Unreadable,
    as_integer,
    as_number,
    check_nesting,
    lines_of,
    probe,
    read_bytes,
    read_document,
    read_json,
    read_sidecar,
    read_text,
)
from converters.labels.keys import OTHER_LABELS_ADVICE, KeyPath, find_key, value_at, without
from converters.labels.label_file import LabelFile, Named, ReadNamed
from converters.labels.lists import read_list
from converters.labels.matching import Matcher
from converters.labels.missing import check_appended_labels, fill_missing, is_spreadsheet_error
from converters.labels.naming import Naming
from converters.labels.records import records_in
from converters.labels.tables import read_table
from converters.labels.typed import BadLabelsError, LabelTyper
from converters.labels.values import Values, blank, cast_values

__all__ = [
    "OTHER_LABELS_ADVICE",
    "BadLabelsError",
    "KeyPath",
    "KnownClasses",
    "LabelFile",
    "LabelTyper",
    "Matcher",
    "Named",
    "Naming",
    "ReadNamed",
    "Record",
    "Unreadable",
    "Values",
    "as_integer",
    "as_number",
    "blank",
    "cast_values",
    "check_appended_labels",
    "check_nesting",
    "fill_missing",
    "find_key",
    "is_class_key",
    "is_spreadsheet_error",
    "lines_of",
    "probe",
    "read_bytes",
    "read_classes",
    "read_document",
    "read_json",
    "read_list",
    "read_sidecar",
    "read_table",
    "read_text",
    "records_in",
    "value_at",
    "without",
]
