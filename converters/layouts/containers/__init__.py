"""Layouts whose container says what a sample is: WebDataset shards, Parquet and .npz."""
