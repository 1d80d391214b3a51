"""Transforms of the values of images. They keep dtypes, and leave masks and targets alone."""
