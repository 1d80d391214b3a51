"""Arrays in terms of chunks and byte ranges. Nothing outside this package knows which backend is in use."""
