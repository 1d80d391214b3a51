"""Looking at a store: its description, statistics, damage and images."""

from chunkstore.inspection.description import describe
from chunkstore.inspection.survey import add_statistics, write_preview
from chunkstore.inspection.verification import Verification

__all__ = ["Verification", "add_statistics", "describe", "write_preview"]
