"""The views that a `Dataset` can be besides a store or a subset. Each is one class."""
