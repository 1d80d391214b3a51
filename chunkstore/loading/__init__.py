"""Streaming batches: order, prefetching threads, and the hand-off to frameworks."""
