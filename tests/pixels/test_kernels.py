"""The kernels against numpy, a step at a time, and against Pillow. CI runs these for each kind of processor."""

import itertools

import numpy as np
import pytest
from PIL import Image

from chunkstore.pixels import (
    Normalization,
    Operation,
    Pieces,
    PixelPlan,
    Spans,
    assemble,
    layouts_of,
    make_step,
    render,
)

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]
FILTERS = ["bilinear", "bicubic", "lanczos"]


def resize(pixels, axes, size, filter, nodata=None):
    plan = PixelPlan.of([pixels], axes, nodata)
    return render(plan.resize(plan.along(dict(zip("YX", size, strict=True)), plan.shapes), filter))[0]


def random_values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.normal(0, 100, shape) + (1j * rng.normal(0, 100, shape) if dtype.kind == "c" else 0)
    return values > 0 if dtype.kind == "b" else values.astype(dtype)


def window_of(image, start, size, fill):
    for axis, (first, length) in enumerate(zip(start, size, strict=True)):
        wanted = np.arange(first, first + length)
        inside = ((wanted >= 0) & (wanted < image.shape[axis])).reshape(-1, *[1] * (image.ndim - axis - 1))
        image = np.where(inside, image.take(wanted, axis, mode="clip"), fill)
    return image


def test_a_plan_gives_what_its_steps_give_one_by_one(exhaustive):
    for seed in range(5000 if exhaustive else 250):
        check_a_random_plan(np.random.default_rng(seed))


def check_a_random_plan(rng, count=3):
    axes = str(rng.choice(["YX", "YXC", "YXC", "CYX", "ZYX", "ZYXC", "XYT", "TCZYX"]))
    dtype = str(rng.choice(DTYPES + ["u1", "u2", "i2", "f4"] * 3))
    steps = rng.choice(["crop", "mirror", "transpose", "resize"], rng.integers(5))
    is_ragged, channels = rng.random() < 0.4, rng.choice([1, 2, 3, 3, 3, 4, 9])
    y, x = axes.index("Y"), axes.index("X")

    def sizes():
        drawn = np.column_stack([rng.integers(1, 40 if axis in "YX" else 4, count) for axis in axes])
        return drawn if is_ragged else drawn[[0] * count]

    shapes = np.where([axis == "C" for axis in axes], channels, sizes())
    images = [random_values(rng, shape, dtype) for shape in shapes]
    scattered = [np.flip(np.asfortranarray(np.flip(each))) if rng.random() < 0.2 else each for each in images]
    plan, is_spatial = (
        PixelPlan.of(scattered if is_ragged else np.stack(images), axes),
        [each in "ZYX" for each in axes],
    )
    for step in steps:
        size = np.where(is_spatial, sizes(), plan.shapes)
        if step == "crop":
            start = rng.integers(-4, 6, size.shape) * is_spatial
            fill = random_values(rng, [channels if axis == "C" else 1 for axis in axes], dtype)
            is_inside = (start >= 0).all() and (start + size <= plan.shapes).all()
            plan = plan.crop(start, size, None if is_inside else fill)
            images = [window_of(*each, fill) for each in zip(images, start, size, strict=True)]
        elif step == "mirror":
            flags = (rng.random(size.shape) < 0.5) & is_spatial
            plan = plan.mirror(flags)
            images = [np.flip(each, tuple(np.flatnonzero(own))) for each, own in zip(images, flags, strict=True)]
        elif step == "transpose":
            flags = rng.random(count) < 0.5
            plan = plan.transpose(flags)
            images = [each.swapaxes(y, x) if flag else each for each, flag in zip(images, flags, strict=True)]
        else:
            size, filter = plan.along({"Z": plan.sizes("Z")}, size), rng.choice([*FILTERS, "nearest"])
            plan = plan.resize(size, filter)
            pairs = zip(images, size[:, [y, x]].tolist(), strict=True)
            images = [resize(np.ascontiguousarray(each), axes, own, filter) for each, own in pairs]
    changes = {}
    if rng.random() < 0.5 and plan.dtype.kind != "c":
        mean, std = np.float32(rng.uniform(1, 9, (2, channels if "C" in axes else 1)))
        changes["normalization"], spread = (
            Normalization(np.float32(0.3), mean, std),
            [-1 if each == "C" else 1 for each in axes],
        )
        images = [(np.float32(each) * np.float32(0.3) - mean.reshape(spread)) / std.reshape(spread) for each in images]
    if rng.random() < 0.5:
        changes["final_axes"] = "C" + axes.replace("C", "")
        images = [np.moveaxis(each, axes.index("C"), 0) if "C" in axes else each[None] for each in images]
    for found, expected in zip(render(PixelPlan(**vars(plan) | changes)), images, strict=True):
        assert found.flags.c_contiguous and found.flags.writeable
        np.testing.assert_array_equal(found, expected, strict=True)


def by_pillow(image, size, filter):
    planes = [
        Image.fromarray(each).resize(size[::-1], Image.Resampling[filter.upper()]) for each in image.transpose(2, 0, 1)
    ]
    return np.dstack(planes)


SIZES = [(20, 31), (90, 100), (47, 11), (3, 200), (1, 1), (46, 53)]


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 13])
def test_bytes_are_within_a_level_or_two_of_pillows_even_at_hard_edges(filter, channels):
    noise = random_values(np.random.default_rng(0), (47, 53, channels), "u1")
    for image in (noise, np.uint8(noise > 127) * np.uint8(255)):
        for size in SIZES:
            difference = resize(image, "YXC", size, filter).astype(int) - by_pillow(image, size, filter)
            assert np.abs(difference).max() <= (1 if filter == "bilinear" else 2)
            assert difference.size < 100 or abs(difference.mean()) < 0.1  # Rounding is not biased.


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize("dtype", DTYPES[2:])
def test_every_dtype_is_within_rounding_of_pillows_floats(filter, dtype):
    top = {"i1": 60, "f2": 100}.get(dtype, 16000)
    values = np.random.default_rng(0).integers(top // 2, top, (47, 53, 2))  # Clear of where integers are clipped.
    factor = {"i": -1, "c": 1 - 2j}.get(np.dtype(dtype).kind, 1)
    for size in SIZES:
        found = resize((values * factor).astype(dtype), "YXC", size, filter)
        assert found.dtype == dtype
        tolerance = 1.3 if found.dtype.kind in "iu" else 0.05
        np.testing.assert_allclose(found, by_pillow(np.float32(values), size, filter) * factor, atol=tolerance)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
def test_overshoot_is_clipped_and_never_wraps(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    found = resize(np.array([[low] * 8 + [high] * 8] * 9, dtype), "YX", (12, 64), "lanczos").astype(float)
    middle, span = (low + high) / 2, high - low
    assert (found[:, :31] < middle).all() and (found[:, 33:] > middle).all()
    assert found.min() == low and high - found.max() <= span * 1e-15


@pytest.mark.parametrize("size", SIZES)
def test_nearest_takes_the_pixels_that_pillow_takes(size):
    numbers = np.arange(47 * 53, dtype=np.int32).reshape(47, 53, 1)
    values = random_values(np.random.default_rng(0), 47 * 53, "u8")
    np.testing.assert_array_equal(
        resize(values[numbers], "YXC", size, "nearest"), values[by_pillow(numbers, size, "nearest")]
    )


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize("size", [(20, 31), (90, 100), (47, 11)])
@pytest.mark.parametrize(
    ("dtype", "gap"), [("f4", np.nan), ("f8", np.nan), ("f4", -3e38), ("i2", -9999), ("u1", 0), ("i4", -1)]
)
def test_gaps_are_never_blended_into_their_neighbours(filter, size, dtype, gap):
    is_gap = np.random.default_rng(0).random((47, 53, 3)) < 0.2
    is_gap[10:30, 20:40] = True
    image = np.where(is_gap, gap, 100).astype(dtype)
    found = resize(image, "YXC", size, filter, None if np.isnan(gap) else float(image[10, 20, 0]))
    centres = [((np.arange(new) + 0.5) * (old / new)).astype(int) for old, new in zip((47, 53), size, strict=True)]
    np.testing.assert_allclose(found, image[np.ix_(*centres)], rtol=1e-5)


def test_every_float16_is_read_and_rounded_as_numpy_does():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(1, -1, 1)
    plan = PixelPlan.of(halves, "YX")
    unchanged = Normalization(np.float32(1), np.float32([0]), np.float32([1]))
    np.testing.assert_array_equal(render(PixelPlan(**vars(plan) | {"normalization": unchanged})), np.float32(halves))
    finite = np.sort(halves[np.isfinite(halves)])
    pairs = np.column_stack([finite[:-1], finite[1:]])  # Their means lie just between two float16s.
    means = np.float16(np.float32(pairs).mean(axis=1, keepdims=True))
    np.testing.assert_array_equal(resize(pairs, "YX", (len(pairs), 1), "bilinear"), means)


def test_a_value_that_overshoots_onto_nodata_does_not_become_a_gap():
    image = np.uint8([[1] * 8 + [255] * 8] * 9)
    assert resize(image, "YX", (12, 64), "lanczos").min() == 0
    assert resize(image, "YX", (12, 64), "lanczos", nodata=0).min() == 1


@pytest.mark.parametrize("filter", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("dtype", "axes"),
    [*itertools.product(DTYPES[1:], ["YXC"]), *itertools.product(["u1", "i2", "f4", "f8", "c8"], ["CYX", "XYC"])],
)
def test_a_warp_is_within_rounding_of_pillows(filter, dtype, axes):
    values, factor = np.random.default_rng(0).integers(40, 80, (21, 27, 3)), 1 - 2j if dtype[0] == "c" else 1
    matrix = np.array([[0.93, 0.41, 0, -3.27], [-0.35, 1.17, 0, 4.13], [0, 0, 1, 0]])
    order = ["YXC".index(axis) for axis in axes]
    plan = PixelPlan.of([(values * factor).astype(dtype).transpose(order)], axes)
    (found,) = render(plan.warp(matrix[None], filter, np.array(7 * factor, dtype)))
    how = ((27, 21), Image.Transform.AFFINE, matrix[:2, [0, 1, 3]].ravel(), Image.Resampling[filter.upper()])
    planes = [Image.fromarray(each).transform(*how, fillcolor=7) for each in np.float32(values).transpose(2, 0, 1)]
    is_close = np.isclose(found, np.dstack(planes).transpose(order) * factor, atol=0.51 if dtype[0] in "iu" else 0.1)
    assert found.dtype == dtype and is_close.mean() > (0.98 if filter == "nearest" else 0.995)  # All but ties.


@pytest.mark.parametrize("dtype", DTYPES[1:-2])
@pytest.mark.parametrize(("axes", "shape"), [("YXC", (9, 37, 3)), ("CZYX", (2, 3, 5, 41)), ("YCX", (7, 4, 3))])
def test_adjustments_give_numpys_values_in_every_dtype_and_order_of_axes(dtype, axes, shape):
    image, every_row = np.random.default_rng(0).integers(20, 100, shape).astype(dtype), np.ones(1, bool)
    others = tuple(at for at, axis in enumerate(axes) if axis != "C")
    down, nearest = (np.floor, np.rint) if dtype[0] in "iu" else (np.asarray, np.asarray)

    def check(expected, operation, *arguments):
        (found,) = render(PixelPlan.of([image], axes).adjust(make_step(every_row, operation, *arguments)))
        assert found.dtype == dtype
        assert np.isclose(found, expected, atol=0.07 if dtype == "f2" else 1e-3).mean() > 0.99

    values = image.astype(float)
    check(np.clip(values, 30, 70), Operation.CLIP, 30, 70)
    check(down(values * 1.25), Operation.BRIGHTNESS, 1.25)
    low, span = values.min(others, keepdims=True), np.ptp(values, others, keepdims=True)
    powers = ((values - low) / span) ** 0.8
    powers = (powers - powers.mean(others, keepdims=True)) / powers.std(others, keepdims=True)
    check(
        nearest(powers * values.std(others, keepdims=True) + values.mean(others, keepdims=True)), Operation.GAMMA, 0.8
    )
    weights = np.exp(-(np.arange(-4, 5) ** 2) / (2 * 1.5**2))
    for axis in others:
        values = np.apply_along_axis(
            lambda line: np.convolve(np.pad(line, 4, "reflect"), weights, "valid"), axis, values
        )
    check(nearest(values / weights.sum() ** len(others)), Operation.BLUR, 4, 4, 4, 1.5)


def test_a_window_of_any_warp_and_adjustments_is_that_window_of_the_whole(exhaustive):
    for seed in range(3000 if exhaustive else 200):
        check_a_random_window(np.random.default_rng(seed))


def check_a_random_window(rng):
    """With the extremes that the transforms allow, so that the sanitizers see them."""
    axes, dtype = str(rng.choice(["YX", "YXC", "CZYX", "XYC"])), str(rng.choice(DTYPES[:-2] + ["u1"] * 3))
    every_row = np.ones(2, bool)
    shape = [rng.choice([1, 3] if axis in "CZ" else [1, 2, 9, 40]) for axis in axes]
    plan = PixelPlan.of(random_values(rng, [2, *shape], dtype), axes, rng.choice([None, 1]))
    matrices = np.eye(3, 4) + rng.normal(0, rng.choice([0.1, 1, 1000]), (2, 3, 4))
    if "Z" not in axes:
        matrices[:, 2], matrices[:, :2, 2] = [0, 0, 1, 0], 0
    plan = plan.warp(matrices, rng.choice(["nearest", "bilinear", "bicubic"]), np.zeros((), dtype))
    for operation in rng.choice(list(Operation) if dtype == "u1" else range(Operation.WARP), rng.integers(3)):
        if dtype == "u1" or operation not in (Operation.EQUALIZE, Operation.POSTERIZE):
            plan = plan.adjust(make_step(every_row, operation, *rng.choice([1, 2, 50], 10)))
    low = rng.integers(plan.shapes) * [axis != "C" for axis in axes]
    with np.errstate(all="ignore"):
        for found, whole, start in zip(render(plan.crop(low, plan.shapes - low, None)), render(plan), low, strict=True):
            np.testing.assert_array_equal(found, whole[tuple(slice(first, None) for first in start)])


def test_a_piece_or_span_outside_its_buffer_is_refused():
    buffer, low, high = np.zeros(100, np.uint8), np.array([[0, 0]]), np.array([[10, 10]])
    for offset, size in [(-1, 10), (91, 10), (5, -1), (2**62, 2**62)]:
        with pytest.raises(IndexError):
            Spans.within(buffer, np.array([offset]), np.array([size]))
    wrapping = [(0, 0, (2**64 // 9 + 1, 1)), (0, 2**63 - 1, (10, 1)), (0, 0, (2**63 // 9, 2**63 // 9))]
    for row, offset, strides in [(0, 1, (10, 1)), (0, 0, (11, 1)), (0, 0, (-10, 1)), (1, 0, (10, 1)), *wrapping]:
        pieces = Pieces(Spans.of([buffer]), layouts_of(np.array([row]), offset, low, high, np.array(strides)))
        with pytest.raises(RuntimeError, match="outside its buffer"):
            assemble([pieces], low, high, np.empty(100, np.uint8))
