"""A dataset's images, for a notebook."""

import base64
import html
import io
from collections.abc import Callable, Mapping

from chunkstore.core import ChunkstoreError, Field, Indices, printable
from chunkstore.previews.grid import draw_samples, may_be_image, spread_indices
from chunkstore.transforms import Batch, Pipeline

SAMPLES = 6  # Only one row, since a notebook shows it automatically and saves it in its file.


def draw_html(read: Callable[[Indices], Batch], length: int, fields: Mapping[str, Field], pipeline: Pipeline) -> str:
    """An `img` tag of a few samples. An error is shown as text, since merely displaying a dataset must not fail."""
    if not length or not any(may_be_image(field.role, field.shape) for field in fields.values()):
        return ""
    try:
        batch = read(spread_indices(length, SAMPLES))
        batches = pipeline.run(batch) if pipeline.transforms else [batch]
        draw_samples(batches, fields, pipeline.transforms).save(file := io.BytesIO(), "PNG")
    except ChunkstoreError as error:
        return f'<p class="tex2jax_ignore mathjax_ignore">No preview: {html.escape(printable(str(error)))}</p>'
    data = base64.b64encode(file.getvalue()).decode()
    return f'<img alt="samples" style="max-width: 100%" src="data:image/png;base64,{data}">'
