"""Carrying out a cut on a stack of pictures of one shape, in a few calls for all of them."""

import numpy as np

from chunkstore.core import Array
from chunkstore.fields import SMALL_PICTURE_BYTES
from chunkstore.transforms.engine.plan import Cut, Plan


def suit(source: Array, cut: Cut) -> bool:
    """Whether `windows` can make this cut, and saves time by it."""
    if _is_whole(source, cut) and not cut.is_turned:
        return True
    stop = np.minimum(cut.start + cut.size, source.shape[1:])
    hides_pixels = (cut.low != np.maximum(cut.start, 0)).any() or (cut.high != stop).any()
    return not hides_pixels and max(source[0].nbytes, cut.size[0].prod() * source.itemsize) <= SMALL_PICTURE_BYTES


def _is_whole(source: Array, cut: Cut) -> bool:
    shape = source.shape[1:]
    return not (cut.start.any() or cut.low.any()) and bool((cut.size == shape).all() and (cut.high == shape).all())


def windows(source: Array, cut: Cut) -> Array:
    if _is_whole(source, cut):
        return source
    shape, size = np.array(source.shape[1:]), cut.size[0]
    before, after = np.maximum(0, -cut.start.min(axis=0)), np.maximum(0, cut.start.max(axis=0) + size - shape)
    if cut.fill is not None and (before.any() or after.any()):
        padded = np.full((len(source), *(before + shape + after)), cut.fill, source.dtype)
        padded[(slice(None), *map(slice, before, before + shape))] = source
        source = padded
    corners = (len(source), *(source.shape[1:] - size + 1))
    every = np.lib.stride_tricks.as_strided(source, (*corners, *size), source.strides + source.strides[1:])
    return np.asarray(every[(np.arange(len(source)), *(cut.start + before).T)])


def become_rgb_planes(plan: Plan) -> bool:
    size = plan.last_cut.size[0].tolist()
    return (plan.axes, plan.final_axes) == ("YXC", "CYX") and plan.dtype == np.uint8 and size[-1] == 3 and all(size)


def turned(pictures: Array, cut: Cut, plan: Plan) -> Array:
    """The windows mirrored and swapped, still seen along the source's axes. Those given are left as they are."""
    if become_rgb_planes(plan):
        pictures = _rgb_planes(pictures, cut.mirrored).transpose(0, 2, 3, 1)
    elif cut.is_turned:
        # With channels first, mirroring runs along whole lines.
        order = sorted(range(len(plan.axes)), key=lambda at: plan.axes[at] != "C")
        planes = pictures.transpose(0, *(at + 1 for at in order)).copy()
        _mirror(planes, cut.mirrored[:, order])
        pictures = planes.transpose(0, *(order.index(at) + 1 for at in range(len(order))))
    if cut.swapped.any():
        swapped = pictures.swapaxes(plan.axes.index("Y") + 1, plan.axes.index("X") + 1)
        if cut.swapped.all():
            return swapped
        pictures[cut.swapped] = swapped[cut.swapped]
    return pictures


def _mirror(pictures: Array, mirrored: Array) -> None:
    for axis, chosen in enumerate(mirrored.T, start=1):
        if chosen.any():
            pictures[chosen] = np.flip(pictures[chosen], axis)


def _rgb_planes(pictures: Array, mirrored: Array) -> Array:
    """numpy would move each byte by itself. As a word, a pixel moves at once, and narrowing words is vectorised."""
    (count, height, width, _), flat = pictures.shape, np.ascontiguousarray(pictures).reshape(-1)
    words = np.empty(count * height * width + 1, "<u4")  # The blue of the last pixel starts a word too.
    words[:-2] = np.ndarray(len(words) - 2, "<u4", flat, strides=(3,))
    words[-2:].view(np.uint8)[:3] = flat[-3:]
    _mirror(words[:-1].reshape(count, height, width), mirrored[:, :2])
    from_each_byte = np.ndarray((count, 3, height, width), "<u4", words, strides=(4 * height * width, 1, 4 * width, 4))
    return from_each_byte.astype(np.uint8, order="C")
