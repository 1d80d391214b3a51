"""Drawing samples with their labels: for `chunkstore preview`, `Loader.preview` and notebooks.

It imports Pillow, so it is itself imported only where it is used.
"""

from chunkstore.previews.grid import draw_samples, spread_indices
from chunkstore.previews.notebook import draw_html

__all__ = ["draw_html", "draw_samples", "spread_indices"]
