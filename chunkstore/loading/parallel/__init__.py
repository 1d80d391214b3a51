"""The threads and processes that make batches, and what passes between them."""
