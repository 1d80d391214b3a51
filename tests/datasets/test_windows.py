"""Parts of samples: regions, tiles, foreground crops, and where their voxels lie."""

import itertools

import numpy as np
import pytest
from samples import assert_same, write

import chunkstore
from chunkstore import ChunkstoreError, Field, Loader
from chunkstore.core import with_metadata
from chunkstore.storage import ChunkReader
from chunkstore.transforms import (
    CenterCrop,
    ChannelsFirst,
    Letterbox,
    RandomCrop,
    RandomFlip,
    RandomRotate90,
    Resize,
    Views,
)

AFFINE = np.array([[0, -0.7, 0, 11], [0.5, 0, 0, -20], [0, 0.1, 2, 5], [0, 0, 0, 1]])
SHAPES = [(20, 33, 40), (5, 16, 50)]
FIELDS = {
    "image": Field("float32", (None, None, None, 3), axes="ZYXC"),
    "mask": Field("uint8", (None, None, None), axes="ZYX"),
    "affine": with_metadata(Field("float64", (4, 4), "other"), geometry="affine"),
    "spacing": with_metadata(Field("float64", (3,), "other"), geometry="spacing"),
}


def millimetres(affine, shape):
    z, y, x = np.indices(shape)
    return np.stack([x, y, z, np.ones(shape)], axis=-1) @ affine[:3].T


def scan(shape):
    """Each voxel holds its own place."""
    mask = np.zeros(shape, np.uint8)
    mask[2, 9:11, 30] = 1
    spacing = np.linalg.norm(AFFINE[:3, :3], axis=0)[::-1]
    return {"image": millimetres(AFFINE, shape).astype("f4"), "mask": mask, "affine": AFFINE, "spacing": spacing}


@pytest.fixture(scope="module")
def scans_path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("scans") / "store.h5", map(scan, SHAPES), FIELDS)


@pytest.fixture
def scans(scans_path):
    return chunkstore.open(scans_path)


def assert_in_place(sample, inner=np.s_[:]):
    expected = millimetres(sample["affine"], sample["mask"].shape)
    np.testing.assert_allclose(sample["image"][inner], expected[inner], atol=0.02)
    np.testing.assert_allclose(sample["spacing"], np.linalg.norm(sample["affine"][:3, :3], axis=0)[::-1])


@pytest.mark.parametrize("region", [np.s_[1:4, :10, 20:], np.s_[-3:], np.s_[..., 5:999], np.s_[2:3, ..., :-1]], ids=str)
def test_a_region_is_what_numpy_cuts(scans, region):
    found, whole = scans.read(-1, region), scan(SHAPES[-1])
    assert_same(found["mask"], whole["mask"][region])
    assert_same(found["image"][..., 1], whole["image"][..., 1][region])
    assert_in_place(found)


@pytest.mark.parametrize("region", [np.s_[3], np.s_[::2], np.s_[:, :, :, :], np.s_[50:60]], ids=str)
def test_a_region_that_is_not_one_is_refused(scans, region):
    with pytest.raises(ChunkstoreError, match="region"):
        scans.read(0, region)


@pytest.mark.parametrize(
    ("steps", "inner"),
    [
        ([RandomCrop((3, 9, 12)), RandomFlip(True, True, True), RandomRotate90()], np.s_[:]),
        ([RandomFlip(depth=True), Resize((10, 66, 80)), CenterCrop((4, 8, 8))], np.s_[:]),
        ([CenterCrop((4, 16, 32)), Letterbox(64)], np.s_[:, 18:46, 2:-2]),
    ],
)
def test_geometry_keeps_the_affine_and_the_spacing_true(scans, steps, inner):
    affines = set()
    for sample in Loader(scans.repeat(8), None, transforms=steps):
        assert_in_place(sample, inner)
        affines.add(sample["affine"].tobytes())
    assert len(affines) > 1
    (batch,) = Loader(scans, 2, transforms=[Views(2, [RandomCrop((3, 4, 5))])])
    assert_in_place({name: value[1, 1] for name, value in batch.items()})


def test_a_volume_is_resized_as_torch_does_it():
    torch = pytest.importorskip("torch")
    volume = np.random.default_rng(0).random((5, 6, 7), np.float32)
    sample = chunkstore.transforms.Sample(
        {"image": volume, "mask": volume},
        chunkstore.transforms.specs_of(
            {"image": Field("f4", (5, 6, 7), "image", "ZYX"), "mask": Field("f4", (5, 6, 7), "mask", "ZYX")}
        ),
    )
    found = Resize((9, 8, 13))(sample, None)
    for name, mode in (("image", "trilinear"), ("mask", "nearest-exact")):
        expected = torch.nn.functional.interpolate(torch.from_numpy(volume)[None, None], (9, 8, 13), mode=mode)
        np.testing.assert_allclose(found[name], expected[0, 0], atol=1e-6)
    with pytest.raises(ChunkstoreError, match="Z axis"):
        RandomFlip(depth=True)({"image": volume[0]}, np.random.default_rng(0))


def test_a_share_of_crops_is_centred_on_the_mask_which_is_read_whole_once(scans, monkeypatch):
    sizes, spans = [], ChunkReader.spans

    def counted(self, starts, stops, check):
        sizes.append((stops - starts).sum())
        return spans(self, starts, stops, check)

    monkeypatch.setattr(ChunkReader, "spans", counted)
    crop, dataset = RandomCrop((3, 3, 3), foreground=0.33), scans.subset([0]).repeat(600)
    loader = Loader(dataset, 1, seed=0, transforms=[crop], num_workers=0)
    masks = np.concatenate([batch["mask"] for batch in loader])
    assert 0.27 < masks[:, 1, 1, 1].mean() < 0.39 and len({each.tobytes() for each in masks if each[1, 1, 1]}) == 2
    assert sizes.count(np.prod(SHAPES[0])) == 1
    for more in ({"preload": True, "transforms": [crop]}, {"transforms": [lambda sample, rng: sample, crop]}):
        assert_same(next(iter(Loader(dataset, 30, seed=0, **more)))["mask"], masks[:30])


def test_a_foreground_crop_stays_inside_and_is_random_where_nothing_is_marked():
    mask, rng = np.zeros((9, 9), np.uint8), np.random.default_rng(0)
    sample, crop = {"image": np.arange(81).reshape(9, 9), "mask": mask}, RandomCrop(4, foreground=1)
    assert len({crop(sample, rng)["image"][0, 0] for _ in range(20)}) > 5
    mask[0, 8] = 3
    assert_same(crop(sample, rng)["image"], sample["image"][:4, 5:])
    with pytest.raises(ChunkstoreError, match="needs one mask"):
        crop({"image": mask}, rng)


def test_tiles_cover_each_sample_and_say_where_they_lie(scans):
    tiles = scans.tiles((8, 16, 32))
    starts = [[(0, 4, 8, 12), (0, 8, 16, 17), (0, 8)], [(0,), (0,), (0, 16, 18)]]
    expected = [(number, start) for number, each in enumerate(starts) for start in itertools.product(*each)]
    assert [(each["tile.sample"], tuple(each["tile.start"])) for each in tiles] == expected
    last = tiles[-1]
    assert_same(last["mask"], np.pad(scan(SHAPES[1])["mask"][..., 18:], [(0, 3), (0, 0), (0, 0)]))
    assert_in_place(last, np.s_[:5])
    (batch,) = Loader(tiles.subset([-1]), fields={"at": "tile.start", "target": "mask"})
    assert_same(batch, {"at": last["tile.start"][None], "target": last["mask"][None]})


@pytest.mark.parametrize(("size", "overlap"), [((8, 16, 32), 0.5), ((3, 7, 64), 0), (12, 0.3)])
def test_stitching_the_tiles_themselves_gives_the_samples_back(scans, size, overlap):
    tiles = scans.tiles(size, overlap)
    loader = Loader(tiles, 1 if size == 12 else 7, transforms=[ChannelsFirst()])
    for whole, shape in zip(tiles.stitch(batch["image"] for batch in loader), SHAPES, strict=True):
        assert whole.dtype == np.float32
        np.testing.assert_allclose(whole, np.moveaxis(scan(shape)["image"], -1, 0), atol=1e-4)


def test_windows_are_blended_by_a_gaussian_of_an_eighth(tmp_path):
    torch = pytest.importorskip("torch")
    tiles = chunkstore.open(write(tmp_path / "store.h5", {"image": np.zeros((1, 8, 12))})).tiles(8)
    windows = torch.stack([torch.zeros(8, 8), torch.ones(8, 8)]).bfloat16().requires_grad_()
    (whole,), weights = tiles.stitch([windows]), np.exp(-0.5 * (np.arange(8) - 3.5) ** 2)
    np.testing.assert_allclose(whole[3], [0] * 4 + [*(weights[:4] / (weights[:4] + weights[4:]))] + [1] * 4, rtol=1e-5)
    for batches, message in (
        ([windows[:1]], "1 of the 2"),
        ([windows] * 2, "more than"),
        ([windows[:, 1:]], "last axes"),
    ):
        with pytest.raises(ChunkstoreError, match=message):
            list(tiles.stitch(batches))


@pytest.mark.parametrize(("axes", "size"), [("XYZ", (8, 8, 8)), ("YXZ", (4, 6, 8)), ("ZXY", 8)])
def test_tiles_are_stitched_in_the_order_of_the_images_axes(tmp_path, axes, size):
    image = np.random.default_rng(0).random((9, 12, 15), np.float32)
    path = write(tmp_path / "store.h5", [{"image": image}], {"image": Field("float32", image.shape, axes=axes)})
    tiles = chunkstore.open(path).tiles(size)
    np.testing.assert_allclose(next(tiles.stitch(batch["image"] for batch in Loader(tiles, 4))), image, atol=1e-5)


@pytest.mark.parametrize("size", [{}, {"C": 1}, {"z": 1}, {"Z": 0}, {"Z": 1.5}, {"Z": None}], ids=str)
def test_sizes_along_axes_that_cannot_be_cut_are_refused(scans, size):
    for cut in (scans.tiles, lambda size: scans.with_transforms([RandomCrop(size)])[0]):
        with pytest.raises(ChunkstoreError, match=r"ax[ie]s"):
            cut(size)
    with pytest.raises(ChunkstoreError, match="region"):
        scans.read(0, size or {"T": slice(1)})


def test_slices_keep_the_other_axes_whole_and_are_stitched_with_or_without_their_depth(scans):
    tiles = scans.tiles({"Z": 1}, overlap=0)
    assert len(tiles) == 25 and tiles[22]["tile.start"].tolist() == [2]
    assert_same(tiles[22]["mask"], scan(SHAPES[1])["mask"][2:3])
    assert_in_place(tiles[22])
    for depth in (np.s_[:], 0):
        loader = Loader(tiles, 8, transforms=[ChannelsFirst()], ragged="list")
        wholes = tiles.stitch([image[:, depth] for image in batch["image"]] for batch in loader)
        for whole, shape in zip(wholes, SHAPES, strict=True):
            assert_same(whole, np.moveaxis(scan(shape)["image"], -1, 0))


def test_tiles_are_padded_with_their_fill(scans):
    tiles = scans.subset([1]).tiles({"Z": 7}, fill={"image": -1000, "mask": 255})
    assert (tiles[0]["image"][5:] == -1000).all() and (tiles[0]["mask"][5:] == 255).all()
    assert (next(iter(Loader(tiles, fields=["image"])))["image"][0, 5:] == -1000).all()
    last = scans.tiles({"Z": 7}, fill=-1000)[-1]
    assert (last["image"][5:] == -1000).all() and not last["mask"][5:].any()
    with pytest.raises(ChunkstoreError, match="fill names 'label'"):
        scans.tiles(8, fill={"label": 1})


def test_a_function_may_say_what_the_axes_have_become(scans):
    def stack_slices(sample, rng):
        return {"image": (sample["image"][..., 0], "CYX"), "mask": sample["mask"][1]}

    steps = [CenterCrop({"Z": 3}), stack_slices, CenterCrop(3), ChannelsFirst()]
    (batch,) = Loader(scans.subset([0]), fields=["image", "mask"], transforms=steps)
    assert_same(batch["image"][0], scan(SHAPES[0])["image"][8:11, 15:18, 18:21, 0])
    with pytest.raises(ChunkstoreError, match="a letter for each"):
        scans.with_transforms([lambda sample, rng: {"image": (sample["image"], "CYX")}])[0]
