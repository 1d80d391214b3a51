"""Dataset layouts: `list_samples` detects each input's format, and lists its files and labels as `Samples`."""

from converters.layouts.folder_names import split_folder
from converters.layouts.kinds import list_samples
from converters.layouts.samples import ARRAY_MARK, SERIES_MARK, Samples
from converters.layouts.tables.label_files import add_labelled
from converters.layouts.target_facts import Runs

__all__ = ["ARRAY_MARK", "SERIES_MARK", "Runs", "Samples", "add_labelled", "list_samples", "split_folder"]
