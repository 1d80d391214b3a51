"""Whatever a plan folds together gives what the same steps give one by one."""

import itertools
import random

import numpy as np
import pytest
from samples import assert_same, write
from stepwise import Stepwise

import chunkstore
from chunkstore import Field, Loader
from chunkstore import transforms as T
from chunkstore.core import derive_key
from chunkstore.transforms import BatchRng

FILTERS = ["nearest", "bilinear", "bicubic"]
# The axes and the sizes of an image. The large ones are read by region, and the small ones together.
KINDS = {
    "small": ("uint8", "YXC", (12, 12, 3)),
    "grey": ("float32", "YX", (9, 14)),
    "planes": ("int16", "CYX", (5, 11, 8)),
    "volume": ("uint16", "ZYX", (3, 10, 13)),
    "large": ("uint16", "YXC", (90, 70, 3)),
    "ragged": ("uint8", "YXC", (None, None, 3)),
}
COUNT = 5


def stored_sample(kind, number):
    dtype, axes, shape = KINDS[kind]
    rng = np.random.default_rng(number)
    sizes = {axis: size or int(rng.integers(5, 30)) for axis, size in zip(axes, shape, strict=True)}
    extent = np.array([sizes["X"], sizes["Y"]])
    return {
        "image": rng.integers(0, 250, list(sizes.values())).astype(dtype),
        "mask": rng.integers(0, 5, extent[::-1]),
        "boxes": rng.random((number % 3, 4)) * np.tile(extent, 2) * [0.6, 0.6, 0.4, 0.4],
        "keypoints": np.dstack([rng.random((number % 3, 3, 2)) * extent, rng.integers(0, 3, (number % 3, 3))]),
    }


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    found = {}
    for (kind, (dtype, axes, shape)), suffix in zip(KINDS.items(), itertools.cycle([".h5", ".zarr"])):
        fields = {
            "image": Field(dtype, shape, axes=axes),
            "mask": Field("int64", [size for axis, size in zip(axes, shape, strict=True) if axis in "YX"]),
            "boxes": Field("float64", (None, 4)),
            "keypoints": Field("float64", (None, 3, 3), role="keypoints"),
        }
        path = tmp_path_factory.mktemp(kind) / f"store{suffix}"
        found[kind] = chunkstore.open(write(path, [stored_sample(kind, n) for n in range(COUNT)], fields))
    return found


def reversing(sample, rng):
    sample["image"] = sample["image"][..., ::-1]
    return sample


def draw_step(rng):
    """The name and the arguments of a step that `Stepwise` has."""
    size, fill = (rng.randint(1, 24), rng.randint(1, 24)), rng.choice([0, 7])
    steps = {
        "Resize": {"size": size, "filter": rng.choice(FILTERS)},
        "Letterbox": {"size": size, "fill": fill},
        "CenterCrop": {"size": size, "fill": fill},
        "RandomCrop": {"size": size, "padding": rng.randint(0, 5), "pad_if_needed": True, "fill": fill},
        "RandomResizedCrop": {"size": size},
        "RandomFlip": {"vertical": rng.random() < 0.5, "pairs": rng.choice([[], [(0, 2)]])},
        "RandomRotate90": {},
        "Normalize": {"mean": 0.5, "std": 3.0, "scale": rng.choice([1, 1 / 255])},
        "ChannelsFirst": {},
        "function": {},
    }
    return rng.choice(list(steps.items()))


def make_step(name, arguments):
    return reversing if name == "function" else getattr(T, name)(**arguments)


def by_steps(kind, steps, position):
    chance, turns = BatchRng(derive_key("transforms", 0, 0, 0)), itertools.count(1)

    def draw(count):
        return chance.uniform(next(turns), np.array([position]), np.array([0]), count)[0].tolist()

    plain = Stepwise(stored_sample(kind, position), {"image": KINDS[kind][1], "mask": "YX"}, draw)
    for name, arguments in steps:
        getattr(plain, name)(**arguments)
    return plain.sample


@pytest.mark.parametrize("kind", KINDS)
def test_a_plan_gives_what_its_steps_give_one_by_one(datasets, kind, exhaustive):
    rng = random.Random(kind)
    for _ in range(200 if exhaustive else 9):
        steps = [draw_step(rng) for _ in range(rng.randint(1, 6))]
        check_against_steps(datasets, kind, steps, rng.choice([1, 3, COUNT, COUNT]))


@pytest.mark.parametrize("kind", ["small", "ragged"])
@pytest.mark.parametrize(
    "first",
    [
        ("RandomResizedCrop", {"size": (7, 7)}),
        ("RandomCrop", {"size": (7, 7), "padding": 3, "pad_if_needed": True, "fill": 7}),
        ("CenterCrop", {"size": (1, 1), "fill": 0}),
    ],
)
def test_colour_images_become_planes(datasets, kind, first):
    steps = [first, ("RandomFlip", {"vertical": True, "pairs": []}), ("RandomRotate90", {}), ("ChannelsFirst", {})]
    check_against_steps(datasets, kind, steps, COUNT)


def check_against_steps(datasets, kind, steps, batch_size):
    print(steps)  # pytest shows it after a failure.
    made = [make_step(*each) for each in steps]
    loader = Loader(datasets[kind], batch_size, seed=0, transforms=made, ragged="list", num_workers=0)
    found = [{name: batch[name][row] for name in batch} for batch in loader for row in range(len(batch["image"]))]
    for position, sample in enumerate(found):
        expected = by_steps(kind, steps, position)
        for name in ("boxes", "keypoints"):
            np.testing.assert_allclose(sample.pop(name), expected.pop(name), atol=1e-9)
        assert_same(sample, expected)
        assert sample["image"].flags.writeable
    assert len(found) == COUNT


def keep(sample, rng):
    return sample


FOR_ANY_IMAGE = [
    T.ColorJitter(0.5, 0.5),
    T.ColorJitter(brightness=0.5),
    T.GaussianBlur(),
    T.GaussianNoise(sigma=3),
    T.RandomGamma(),
    T.RandomLowResolution(),
    T.Clip(20, 200),
    T.RandomErasing(value="random"),
    T.RandomResize(4, 20),
    T.Pad(multiple=8, fill=3),
    *(T.RandomAffine(40, (0.2, 0.2), (0.5, 2), 9, filter=each, fill=at) for at, each in enumerate(FILTERS)),
]
FOR_BYTES = [
    *(T.RandAugment(filter=each, fill=at) for at, each in enumerate(FILTERS)),
    T.TimmRandAugment(),
    T.ColorJitter(0.4, 0.4, 0.4, 0.2),
    T.RandomGrayscale(0.5),
    T.RandomSolarize(99),
]


def draw_transform(rng, is_nested=False):
    """Within a choice, it is one that keeps the dtype and the axes."""
    if not is_nested and rng.random() < 0.4:
        return rng.choice([T.RandomApply, T.RandomChoice])([draw_transform(rng, True) for _ in range(2)])
    name, arguments = draw_step(rng)
    if rng.random() < 0.5 or (is_nested and name in ("Normalize", "ChannelsFirst", "function")):
        return rng.choice(FOR_ANY_IMAGE)
    return make_step(name, arguments)


@pytest.mark.parametrize("kind", KINDS)
def test_a_recipe_gives_what_its_steps_give_each_on_one_finished_sample(datasets, kind, exhaustive):
    """A function between two steps has the first carried out. test_intensity and test_warps check those values."""
    rng = random.Random(kind)
    for _ in range(200 if exhaustive else 5):
        check_a_random_recipe(datasets[kind], kind, rng)


def check_a_random_recipe(dataset, kind, rng):
    steps = [draw_transform(rng) for _ in range(rng.randint(1, 5))]
    options = {"seed": 0, "ragged": "list", "num_workers": 0}
    if KINDS[kind][0] == "uint8" and reversing not in steps:
        at = rng.randint(0, next((at for at, step in enumerate(steps) if isinstance(step, T.Normalize)), len(steps)))
        steps[at:at] = rng.sample(FOR_BYTES, rng.randint(1, 2))
    if kind == "volume" and rng.random() < 0.5:
        steps.insert(rng.randint(0, len(steps)), T.RandomAffine([30] * 3, filter="bilinear"))
        options["fields"] = ["image"]
    print(steps)
    (whole,) = Loader(dataset, COUNT, transforms=steps, **options)
    apart = Loader(dataset, 1, transforms=[each for step in steps for each in (keep, step)], **options)
    for row, batch in enumerate(apart):
        assert_same({name: whole[name][row] for name in whole}, {name: batch[name][0] for name in batch})


def test_draws_depend_on_neither_batch_size_nor_workers_nor_ranks(datasets):
    made = [T.RandomResizedCrop(6), reversing, T.RandomRotate90()]
    options = {"fields": ["image"], "transforms": made}
    (whole,) = Loader(datasets["large"], COUNT, seed=0, **options, num_workers=0)
    assert_same(
        np.concatenate([each["image"] for each in Loader(datasets["large"], 2, seed=0, **options)]), whole["image"]
    )
    (second,) = Loader(datasets["large"], 3, seed=0, **options, rank=1, world_size=2, even_batches=False)
    assert {each.tobytes() for each in second["image"]} < {each.tobytes() for each in whole["image"]}
