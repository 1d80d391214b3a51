"""Whatever a plan folds together gives what the same steps give one by one."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import assert_same, write
from stepwise import Stepwise

import chunkstore
from chunkstore import Field, Loader, transforms
from chunkstore.core import derive_key
from chunkstore.transforms import BatchRng

SIZES = st.tuples(st.integers(1, 24), st.integers(1, 24))
FILLS = st.sampled_from([0, 7])
STEPS = st.one_of(
    st.tuples(st.just(name), st.fixed_dictionaries(arguments))
    for name, arguments in {
        "Resize": {"size": SIZES, "filter": st.sampled_from(["bilinear", "bicubic", "nearest"])},
        "Letterbox": {"size": SIZES, "fill": FILLS},
        "CenterCrop": {"size": SIZES, "fill": FILLS},
        "RandomCrop": {"size": SIZES, "padding": st.integers(0, 5), "pad_if_needed": st.just(True), "fill": FILLS},
        "RandomResizedCrop": {"size": SIZES},
        "RandomFlip": {"vertical": st.booleans(), "pairs": st.sampled_from([[], [(0, 2)]])},
        "RandomRotate90": {},
        "Normalize": {"mean": st.just(0.5), "std": st.just(3.0), "scale": st.sampled_from([1, 1 / 255])},
        "ChannelsFirst": {},
        "function": {},
    }.items()
)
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


def by_steps(kind, steps, position):
    chance, turns = BatchRng(derive_key("transforms", 0, 0, 0)), itertools.count(1)

    def draw(count):
        return chance.uniform(next(turns), np.array([position]), np.array([0]), count)[0].tolist()

    plain = Stepwise(stored_sample(kind, position), {"image": KINDS[kind][1], "mask": "YX"}, draw)
    for name, arguments in steps:
        getattr(plain, name)(**arguments)
    return plain.sample


def test_a_plan_gives_what_its_steps_give_one_by_one(datasets, exhaustive):
    @settings(max_examples=1000 if exhaustive else 50)
    @given(st.sampled_from(list(KINDS)), st.lists(STEPS, min_size=1, max_size=6), st.sampled_from([1, 3, COUNT]))
    def check(kind, steps, batch_size):
        check_against_steps(datasets, kind, steps, batch_size)

    check()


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
    made = [reversing if name == "function" else getattr(transforms, name)(**arguments) for name, arguments in steps]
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


T = transforms
FILTERS = st.sampled_from(["nearest", "bilinear", "bicubic"])
FOR_ANY_IMAGE = st.one_of(
    STEPS.map(lambda step: reversing if step[0] == "function" else getattr(T, step[0])(**step[1])),
    st.builds(
        T.RandomAffine, st.just(40), st.just((0.2, 0.2)), st.just((0.5, 2)), st.just(9), filter=FILTERS, fill=FILLS
    ),
    st.sampled_from(
        [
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
        ]
    ),
)
FOR_BYTES = st.one_of(
    st.builds(T.RandAugment, filter=FILTERS, fill=FILLS),
    st.sampled_from(
        [T.TimmRandAugment(), T.ColorJitter(0.4, 0.4, 0.4, 0.2), T.RandomGrayscale(0.5), T.RandomSolarize(99)]
    ),
)
SOMETIMES = FOR_ANY_IMAGE.filter(
    lambda step: step is not reversing and type(step) not in (T.Normalize, T.ChannelsFirst)
)
MIXED = st.lists(
    FOR_ANY_IMAGE
    | st.builds(T.RandomApply, st.lists(SOMETIMES, min_size=1, max_size=2))
    | st.builds(T.RandomChoice, st.lists(SOMETIMES, min_size=2, max_size=2)),
    min_size=1,
    max_size=5,
)


def test_a_recipe_gives_what_its_steps_give_each_on_one_finished_sample(datasets, exhaustive):
    """A function between two steps has the first carried out. test_intensity and test_warps check those values."""

    @settings(max_examples=1000 if exhaustive else 40)
    @given(st.sampled_from(list(KINDS)), MIXED, st.lists(FOR_BYTES, max_size=2), st.data())
    def check(kind, steps, for_bytes, data):
        check_against_separate_steps(datasets, kind, steps, for_bytes, data)

    check()


def check_against_separate_steps(datasets, kind, steps, for_bytes, data):
    dataset, options = datasets[kind], {"seed": 0, "ragged": "list", "num_workers": 0}
    if KINDS[kind][0] == "uint8":
        floats_from = next((at for at, step in enumerate(steps) if isinstance(step, T.Normalize)), len(steps))
        at = data.draw(st.integers(0, floats_from))
        steps = [*steps[:at], *(for_bytes if reversing not in steps else []), *steps[at:]]
    if kind == "volume" and data.draw(st.booleans()):
        steps.insert(data.draw(st.integers(0, len(steps))), T.RandomAffine([30] * 3, filter="bilinear"))
        options["fields"] = ["image"]
    (whole,) = Loader(dataset, COUNT, transforms=steps, **options)
    apart = Loader(dataset, 1, transforms=[each for step in steps for each in (keep, step)], **options)
    for row, batch in enumerate(apart):
        assert_same({name: whole[name][row] for name in whole}, {name: batch[name][0] for name in batch})


def test_draws_depend_on_neither_batch_size_nor_workers_nor_ranks(datasets):
    made = [transforms.RandomResizedCrop(6), reversing, transforms.RandomRotate90()]
    options = {"fields": ["image"], "transforms": made}
    (whole,) = Loader(datasets["large"], COUNT, seed=0, **options, num_workers=0)
    assert_same(
        np.concatenate([each["image"] for each in Loader(datasets["large"], 2, seed=0, **options)]), whole["image"]
    )
    (second,) = Loader(datasets["large"], 3, seed=0, **options, rank=1, world_size=2, even_batches=False)
    assert {each.tobytes() for each in second["image"]} < {each.tobytes() for each in whole["image"]}
