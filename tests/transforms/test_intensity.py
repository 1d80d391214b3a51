"""The transforms of values and the policies, against torchvision, timm, Pillow and scipy."""

import itertools
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from samples import write

import chunkstore
from chunkstore import Field, Loader
from chunkstore import transforms as T

RNG = np.random.default_rng(0)
# Smooth, with some grain, so that sharpening shows and a shift by a pixel does too.
PHOTO = np.uint8(
    Image.fromarray(RNG.integers(20, 225, (7, 9, 3), np.uint8)).resize((44, 36), Image.Resampling.BILINEAR)
)
PHOTO = PHOTO + RNG.integers(0, 20, PHOTO.shape, np.uint8)
VOLUME = RNG.normal(0, 300, (12, 17, 40)).astype(np.float32)


def apply(transform, image):
    return transform({"image": image}, np.random.default_rng(0))["image"]


@pytest.fixture
def draw(tmp_path):
    """Many results of one list of transforms."""

    def run(transforms, image, count, **field):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.h5"
        dataset = chunkstore.open(write(path, [{"image": image}], {"image": Field(image.dtype, image.shape, **field)}))
        return next(iter(Loader(dataset.repeat(count), count, seed=0, transforms=transforms)))["image"]

    return run


@pytest.fixture
def by_torchvision(torchvision):
    import torch

    def run(name, image, *arguments):
        function = getattr(torchvision.transforms.v2.functional, name) if isinstance(name, str) else name
        return function(torch.from_numpy(image).permute(2, 0, 1), *arguments).permute(1, 2, 0).numpy()

    return run


def distance(one, other):
    return np.abs(one.astype(float) - other).max()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("transform", "name", "arguments"),
    [
        *(
            (T.ColorJitter(**{name: (factor, factor)}), f"adjust_{name}", [factor])
            for factor in (0.3, 1.8)
            for name in ("brightness", "contrast", "saturation")
        ),
        *((T.ColorJitter(hue=(turns, turns)), "adjust_hue", [turns]) for turns in (-0.5, -0.07, 0.31)),
        (T.RandomSolarize(128, 1), "solarize", [128]),
        (T.GaussianBlur(23, 1.7), "gaussian_blur", [23, 1.7]),
        (T.GaussianBlur((3, 9), 2), "gaussian_blur", [(3, 9), 2]),
        (T.GaussianBlur(sigma=0.9), "gaussian_blur", [23, 0.9]),
    ],
    ids=str,
)
def test_bytes_are_within_a_level_of_torchvisions(by_torchvision, channels, transform, name, arguments):
    image = np.ascontiguousarray(PHOTO[..., :channels])
    assert distance(apply(transform, image), by_torchvision(name, image, *arguments)) <= 1


def test_grey_keeps_three_channels(by_torchvision):
    assert distance(apply(T.RandomGrayscale(1), PHOTO), by_torchvision("rgb_to_grayscale", PHOTO, 3)) <= 1


def test_jitter_takes_torchvisions_steps_in_every_order(by_torchvision, draw):
    factors = {"brightness": 1.3137, "contrast": 1.3571, "saturation": 0.7193, "hue": 0.1071}
    candidates = []
    for order in itertools.permutations(factors):
        image = PHOTO
        for name in order:
            image = by_torchvision(f"adjust_{name}", image, factors[name])
        candidates.append(image)
    found = draw([T.ColorJitter(**{name: (each, each) for name, each in factors.items()})], PHOTO, 200)
    nearest = [min(candidates, key=lambda each: np.abs(image.astype(int) - each).sum()) for image in found]
    # torchvision's rounding takes a level from some values that equal their grey, and later steps multiply that.
    assert (np.abs(found.astype(int) - nearest) <= 2).mean() > 0.999
    assert len(set(map(id, nearest))) == 24


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_floats_are_never_clipped_and_integers_only_to_their_dtype(by_torchvision, name):
    factor, faint = 0.2 if name == "hue" else 1.5, np.float32(PHOTO / 1024 + 0.3)
    transform, expected = T.ColorJitter(**{name: (factor, factor)}), by_torchvision(f"adjust_{name}", faint, factor)
    np.testing.assert_allclose(apply(transform, faint * 1000), expected * 1000, atol=0.01)
    assert distance(apply(transform, np.uint16(faint * 10_000)), expected * 10_000) < 4
    assert apply(T.ColorJitter((2, 2)), np.int16([[-20_000, 5, 20_000]])).tolist() == [[-32768, 10, 32767]]


def nearest_candidates(found, candidates):
    """The key of each. All but the few pixels that lie on a tie are within two levels."""
    keys, images = list(candidates), np.array(list(candidates.values()), np.int16)
    flat = np.float64(images.reshape(len(images), -1))
    distances = np.square(flat).sum(axis=1) - found.reshape(len(found), -1) @ flat.T * 2  # Squared, less a constant.
    for image, best in zip(found, distances.argmin(axis=1), strict=True):
        differences = np.abs(images[best] - image)
        assert (differences <= 2).mean() > 0.97, keys[best]
        assert (differences <= 2).all() or keys[best][0].startswith(("Shear", "Rotate", "Translate", "Solarize")), keys[
            best
        ]
        yield keys[best]


def assert_equally_often(names, kinds):
    from scipy import stats

    counts = Counter(names)
    assert len(counts) == kinds and stats.chisquare(list(counts.values())).pvalue > 0.001, counts


def torchvision_candidates(policy, image, magnitudes):
    candidates = {}
    for name, (amounts, is_signed) in policy._AUGMENTATION_SPACE.items():
        amounts = amounts(31, *image.shape[:2])
        for amount in [0] if amounts is None else amounts[magnitudes].tolist():
            for signed in (amount, -amount)[: 1 + is_signed]:
                how = (name, signed, policy.interpolation, policy._fill)
                candidates[name, signed] = np.asarray(
                    policy._apply_image_or_video_transform(Image.fromarray(image), *how)
                )
    return candidates


@pytest.mark.parametrize("filter", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(("image", "fill"), [(PHOTO, (9, 99, 199)), (PHOTO[..., 0].copy(), 50)], ids=["RGB", "grey"])
def test_randaugment_draws_and_does_what_torchvisions_does(torchvision, draw, filter, image, fill):
    theirs = torchvision.transforms.v2.RandAugment(
        interpolation=torchvision.transforms.InterpolationMode(filter), fill=fill
    )
    found = draw([T.RandAugment(1, 19, filter=filter, fill=fill)], image, 400)
    keys = list(nearest_candidates(found, torchvision_candidates(theirs, image, [19])))
    if image.ndim == 3:
        assert_equally_often([name for name, _ in keys], 14)
        assert_equally_often([amount for name, amount in keys if name == "Rotate"], 2)


def test_trivialaugment_draws_and_does_what_torchvisions_does(torchvision, draw):
    from scipy import stats

    theirs = torchvision.transforms.v2.TrivialAugmentWide(
        interpolation=torchvision.transforms.InterpolationMode.BILINEAR
    )
    found = draw([T.TrivialAugmentWide(filter="bilinear")], PHOTO, 300)
    keys = list(nearest_candidates(found, torchvision_candidates(theirs, PHOTO, slice(None))))
    assert len({name for name, _ in keys}) == 14
    assert stats.kstest([amount for name, amount in keys if name[:5] == "Shear"], "uniform", (-1, 2)).pvalue > 0.001


@pytest.mark.parametrize("config", ["rand-m7-n1-p1-inc1", "rand-m7-n1-p1", "rand-m13-mmax15-n1-p1"])
def test_timms_policy_draws_and_does_what_timms_does(torchvision, draw, config):
    auto_augment = pytest.importorskip("timm.data.auto_augment")
    options = {"img_mean": (124, 116, 104), "interpolation": Image.Resampling.BICUBIC}
    candidates = {}
    for operation in auto_augment.rand_augment_transform(config, options).ops:
        for _ in range(25):  # Enough for both signs.
            result = np.asarray(operation(Image.fromarray(PHOTO)))
            candidates[operation.name, result.tobytes()] = result
    keys = nearest_candidates(draw([T.TimmRandAugment(config, fill=(124, 116, 104))], PHOTO, 300), candidates)
    assert_equally_often([name for name, _ in keys], 15)


def test_timms_policy_takes_two_steps_each_half_of_the_time_at_a_magnitude_that_varies(draw):
    found = draw([T.TimmRandAugment("rand-m9-mstd0.5-inc1")], PHOTO, 800)
    assert np.mean([(each == PHOTO).all() for each in found]) == pytest.approx(0.25, abs=0.05)
    assert len({each.tobytes() for each in found}) > 400


def test_a_volume_is_blurred_and_coarsened_in_depth_too(draw, torchvision):
    import torch
    from scipy import ndimage
    from torch.nn.functional import interpolate

    (blurred,) = draw([T.GaussianBlur(sigma=1)], VOLUME, 1, axes="ZYX")
    np.testing.assert_allclose(blurred, ndimage.gaussian_filter(VOLUME, 1, mode="mirror", radius=3), atol=1e-3)
    (coarse,) = draw([T.RandomLowResolution(0.62)], VOLUME, 1, axes="ZYX")
    small = interpolate(torch.from_numpy(VOLUME)[None, None], (7, 11, 25), mode="nearest-exact")
    np.testing.assert_allclose(coarse, interpolate(small, VOLUME.shape, mode="trilinear")[0, 0], atol=0.01)


@pytest.mark.parametrize("sign", [1, -1])
def test_gamma_keeps_the_mean_and_the_deviation(sign):
    values = sign * VOLUME[0].astype(float)
    powers = ((values - values.min()) / np.ptp(values)) ** 1.4
    expected = sign * ((powers - powers.mean()) / powers.std() * values.std() + values.mean())
    np.testing.assert_allclose(apply(T.RandomGamma(1.4, invert=sign < 0), VOLUME[0]), expected, atol=0.01)


def test_noise_is_normal_and_independent(draw):
    from scipy import stats

    noise = draw([T.GaussianNoise(5, 2)], np.zeros((100, 100, 3), np.float32), 4)
    assert stats.kstest(noise.ravel(), "norm", (5, 2)).pvalue > 0.001 and np.abs(noise - 5).max() > 8
    assert all(abs(np.corrcoef(noise.ravel(), np.roll(noise, 1, axis).ravel())[0, 1]) < 0.015 for axis in range(4))
    assert draw([T.GaussianNoise(sigma=3)], np.full((100, 100), 99, np.uint8), 4).mean() == pytest.approx(99, abs=0.05)


def test_rectangles_are_erased_as_torchvision_draws_them(torchvision, draw):
    import torch
    from scipy import stats

    def rectangles(images):
        return np.array(
            [[each.any(1).argmax(), each.any(0).argmax(), each.any(1).sum(), each.any(0).sum()] for each in images]
        )

    torch.manual_seed(0)
    theirs = torchvision.transforms.v2.RandomErasing(0.7, value=1)
    expected = rectangles(theirs(torch.zeros(1, 20, 50))[0].numpy() for _ in range(1000))
    found = rectangles(draw([T.RandomErasing(0.7, value=1)], np.zeros((20, 50), np.uint8), 1000))
    assert min(stats.ks_2samp(*pair, method="asymp").pvalue for pair in zip(found.T, expected.T, strict=True)) > 0.001


def test_erasing_after_normalizing_takes_a_colour_or_standard_noise(draw):
    first = [T.Normalize(100, 1), T.ChannelsFirst()]
    plain, erased, noisy = (
        draw(first + more, PHOTO, 50)
        for more in ([], [T.RandomErasing(value=(0.5, 1.5, 2.5))], [T.RandomErasing(value="random")])
    )
    changed = erased != plain
    assert [set(erased[:, channel][changed[:, channel]]) for channel in range(3)] == [{0.5}, {1.5}, {2.5}]
    assert (noisy[changed].mean(), noisy[changed].std()) == pytest.approx((0, 1), abs=0.03)
    assert (noisy[~changed] == plain[~changed]).all()


EVERY = [
    T.ColorJitter(0.5, 0.5, 0.5, 0.3),
    T.RandomGrayscale(1),
    T.GaussianBlur(sigma=1),
    T.GaussianNoise(sigma=30),
    T.RandomGamma(),
    T.RandomLowResolution(0.6),
    T.Clip(50, 150),
]


@pytest.mark.parametrize(("dtype", "gap"), [("f4", np.nan), ("f8", -9999), ("i2", -9999), ("u1", 0)])
def test_gaps_neither_spread_nor_vanish(tmp_path, dtype, gap):
    is_gap = np.random.default_rng(0).random(PHOTO.shape) < 0.003
    image = np.where(is_gap, gap, PHOTO.astype(dtype)).astype(dtype)
    fields = {"image": Field(dtype, image.shape, nodata=None if np.isnan(gap) else gap)}
    dataset = chunkstore.open(write(tmp_path / "store.h5", [{"image": image}], fields))
    for transform in EVERY:
        ((found,),) = (batch["image"] for batch in Loader(dataset, seed=0, transforms=[transform]))
        assert ((np.isnan(found) | (found == gap)) == is_gap).all(), transform
        assert found[~is_gap].min() > -200 and (found != image).mean() > 0.2, transform
