"""Raw data to a store, by one pipeline: `layouts` list the samples, `planning` makes a plan, and `run` writes it.

Only `convert` is public.
"""

from converters.api import convert

__all__ = ["convert"]
