"""Converts raw data to a store: `layouts` lists the samples, `planning` makes a plan, and `run` writes it.

Only `convert` is public.
"""

from converters.api import convert

__all__ = ["convert"]
