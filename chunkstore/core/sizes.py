"""What a target size means for an image."""

FILTERS = ("lanczos", "bicubic", "bilinear", "nearest")


def resized_size(height: int, width: int, size: int | tuple[int, ...]) -> tuple[int, int]:
    """One number is the short side, and the long one is rounded down, as in torchvision."""
    if not isinstance(size, int):
        return size[0], size[1]
    return (size, int(size * width / height)) if height <= width else (int(size * height / width), size)
