"""What a target size means for an image."""

FILTERS = ("lanczos", "bicubic", "bilinear", "nearest")


def resized_size(height: int, width: int, size: int | tuple[int, ...]) -> tuple[int, int]:
    """The (height, width) after resizing. As in torchvision, one number sets the short side; the long rounds down."""
    if not isinstance(size, int):
        return size[0], size[1]
    return (size, int(size * width / height)) if height <= width else (int(size * height / width), size)
