"""Layouts whose container says what a sample is: WebDataset shards, Parquet, .npz, IDX and stores."""
