"""The machinery behind transforms: batches of columns, the pipeline, and moving annotations with their images."""
