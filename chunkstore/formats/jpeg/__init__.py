"""JPEG: decoding whole files, and regions by an index."""
