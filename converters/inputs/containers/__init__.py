"""Files that hold other files: zip, tar, Parquet and .npz."""
