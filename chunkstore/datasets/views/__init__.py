"""The views behind `concat`, `repeat` and `tiles`."""
