"""OME-Zarr images and plates open in place. Expected values come from zarr-python and from the files' own metadata."""

import json
import pickle
import shutil

import numpy as np
import pytest
import zarr
from PIL import Image
from samples import assert_same, numbered, read_all

import chunkstore
from benchmarks.server import FileServer
from chunkstore import ChunkstoreError, Field, Loader
from chunkstore.transforms import CenterCrop, Resize
from converters import convert

TYPES = {"t": "time", "c": "channel"}


def describe(group, attributes):
    group.attrs.update({"ome": attributes} if group.metadata.zarr_format == 3 else attributes)


def pyramid(group, pixels, axes, steps=(1, 2), unit="micrometer", **options):
    """Each step is a level, named by its position. A voxel of step 1 is 2 by 0.5 by 0.5."""
    datasets = []
    for name, step in enumerate(steps):
        level = pixels[..., ::step, ::step]
        chunks = tuple(size * 2 // 3 or 1 for size in level.shape)  # So that the last along an axis is short.
        group.create_array(str(name), data=level, chunks=chunks, **options)
        scale = [{"z": 2, "y": 0.5 * step, "x": 0.5 * step}.get(axis, 1) for axis in axes]
        datasets.append({"path": str(name), "coordinateTransformations": [{"type": "scale", "scale": scale}]})
    described = [
        {"name": axis, "type": TYPES.get(axis, "space")} | ({} if axis in TYPES else {"unit": unit}) for axis in axes
    ]
    describe(group, {"multiscales": [{"axes": described, "datasets": datasets}]})
    return group


def labelled(group, name, pixels, axes, steps=(1, 2)):
    labels = group.require_group("labels")
    pyramid(labels.create_group(name), pixels, axes, steps)
    describe(labels, {"labels": sorted(labels.group_keys())})


def noise(seed, *shape):
    return np.random.default_rng(seed).integers(0, 4096, shape, np.uint16)


def make_plate(path, zarr_format):
    """Its path, and its samples at the finest level."""
    root, samples = zarr.create_group(path, zarr_format=zarr_format), []
    describe(root, {"plate": {"wells": [{"path": "B/2"}, {"path": "A/1"}]}})
    for well, names in (("B/2", ["left", "right"]), ("A/1", ["0"])):
        describe(root.create_group(well), {"well": {"images": [{"path": name} for name in names]}})
        for name in names:
            image = noise(len(samples), 2, 3, 20 + 2 * len(samples), 24)
            site = pyramid(root[well].create_group(name), image, "czyx")
            labelled(site, "cells", image[0] + 1, "zyx")
            samples.append({"image": image, "cells": image[0] + 1, "well": well, "spacing": np.array([2, 0.5, 0.5])})
    return path, samples


@pytest.fixture(scope="module")
def plates(tmp_path_factory):
    return {version: make_plate(tmp_path_factory.mktemp("plate") / "plate.zarr", version) for version in (2, 3)}


@pytest.fixture(params=[2, 3])
def plate(request, plates):
    return plates[request.param]


def test_a_plate_has_a_sample_for_each_field_of_view(plate):
    path, samples = plate
    with FileServer(path.parent).running() as server:
        for place in (path, f"{server.url}/plate.zarr"):
            assert_same(read_all(place), samples)
    assert_same(read_all(path, preload=True), samples)
    dataset = chunkstore.open(path)
    assert dataset.fields["image"] == Field("uint16", (2, 3, None, 24), "image", "CZYX")
    assert dataset.fields["cells"] == Field("uint16", (3, None, 24), "mask", "ZYX")
    coarse = pickle.loads(pickle.dumps(chunkstore.open(path, level=1, fields={"m": "cells", "spacing": "spacing"})))
    assert_same(coarse[2], {"m": samples[2]["cells"][:, ::2, ::2], "spacing": np.array([2.0, 1, 1])})


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_images_and_labels_are_cropped_alike_and_spacing_follows(plates, shuffle):
    path, samples = plates[3]
    (batch,) = Loader(path, 3, shuffle, transforms=[CenterCrop(8)])
    centres = [sample["image"][:, :, 6 + at : 14 + at, 8:16] for at, sample in enumerate(samples)]
    assert sorted(each.tobytes() for each in batch["image"]) == sorted(each.tobytes() for each in centres)
    assert_same(batch["cells"], batch["image"][:, 0] + 1)
    assert chunkstore.open(path).with_transforms([Resize((10, 6))])[0]["spacing"].tolist() == [2, 1, 2]


@pytest.mark.one_backend
def test_a_plate_converts(plates, store_path):
    path, samples = plates[2]
    convert(path, store_path)
    assert_same(read_all(store_path), samples)
    assert chunkstore.open(store_path).with_transforms([Resize((10, 6))])[0]["spacing"].tolist() == [2, 1, 2]


@pytest.mark.slow
def test_a_plate_is_inspected_even_from_a_server(plates, tmp_path, cli):
    path, samples = plates[3]
    with FileServer(path.parent).running() as server:
        url = f"{server.url}/plate.zarr"
        described = json.loads(cli("inspect", url, "--json", "--stats").out)
        assert cli("verify", url).status == 0
    assert (described["length"], list(described["fields"])) == (3, list(samples[0]))
    means = np.concatenate([sample["image"].reshape(2, -1) for sample in samples], axis=1).mean(axis=1)
    assert described["fields"]["image"]["stats"]["mean"] == pytest.approx(means)
    assert "OME-Zarr, with levels 0, 1" in cli("inspect", path).out
    assert cli("preview", path, "-o", tmp_path / "grid.png").status == 0 and Image.open(tmp_path / "grid.png").width


def test_labels_are_matched_by_scale_and_one_that_does_not_fit_is_said_to_be_left_out(tmp_path, cli):
    image, path = noise(0, 2, 16, 16), tmp_path / "image.zarr"
    root = pyramid(zarr.create_group(path), image, "cyx", (1, 2, 4))
    labelled(root, "coarse", image[:1], "cyx", (2, 4))
    labelled(root, "image", image[1], "yx", (1, 2))
    sample = chunkstore.open(path, level=1)[0]
    small = image[:, ::2, ::2]
    assert_same(sample, {"image": small, "coarse": small[:1], "labels/image": small[1], "spacing": np.ones(3)})
    with pytest.warns(UserWarning, match="'coarse'.*no level of /labels/coarse.*left out"):
        assert "coarse" not in chunkstore.open(path).fields
    assert "'coarse'" in cli("convert", path, tmp_path / "store.h5").err
    with pytest.raises(ChunkstoreError, match="no level of /labels/coarse"):
        chunkstore.open(path, fields=["image", "coarse"])


@pytest.mark.parametrize(
    ("of_image", "of_label", "common", "fits"),
    [
        ([40, 7], None, None, True),  # Many tools that add labels state no place.
        ([40, 7], [0, 0], None, True),
        ([40, 7], [40.25, 7.25], None, True),
        ([40, 7], [30, 0], [10, 7], True),
        ([40, 7], [40, 8.5], None, False),
        (None, [0, 1.5], None, False),
    ],
)
def test_a_label_that_is_placed_elsewhere_is_left_out(tmp_path, of_image, of_label, common, fits):
    image, path = noise(0, 1, 16, 16), tmp_path / "image.zarr"
    root = pyramid(zarr.create_group(path), image, "cyx", (1,))
    labelled(root, "cells", image, "cyx", (1,))
    for group, own, shared in ((root, of_image, None), (root["labels/cells"], of_label, common)):
        [described] = group.attrs["ome"]["multiscales"]
        for part, shift in ((described["datasets"][0], own), (described, shared)):
            steps = [{"type": "translation", "translation": [0, *shift]}] if shift else []
            part["coordinateTransformations"] = part.get("coordinateTransformations", []) + steps
        describe(group, {"multiscales": [described]})
    if fits:
        assert_same(chunkstore.open(path, level=0)[0]["cells"], image)
    else:
        with pytest.warns(UserWarning, match="'cells'.*3 voxels off its image in X.*left out"):
            assert "cells" not in chunkstore.open(path, level=0).fields


@pytest.mark.parametrize("axes", ["yx", "zyx", "cyx", "tyx", "tczyx"])
@pytest.mark.one_backend
def test_any_axes_open_as_one_image_unless_arrays_are_named(tmp_path, store_path, axes):
    image, path = noise(0, *(4, 2, 3, 8, 8)[-len(axes) :]), tmp_path / "image.zarr"
    pyramid(zarr.create_group(path), image, axes)
    convert(path, store_path)
    for dataset in map(chunkstore.open, (path, store_path)):
        assert dataset.fields["image"].axes == axes.upper()
        assert_same(dataset[:]["image"], image[None])
    assert_same(chunkstore.open(path, fields={"image": "0"})[1], {"image": image[1]})
    convert(path, planes := tmp_path / "planes.h5", image={"image": "0"})
    assert_same(chunkstore.open(planes)[:]["image"], image)


def test_the_series_that_bioformats2raw_wrote_are_samples(tmp_path):
    root, images = zarr.create_group(tmp_path / "all.zarr", zarr_format=2), noise(0, 2, 1, 2, 1, 8, 8)
    describe(root, {"bioformats2raw.layout": 3})
    root.create_group("OME")
    for number, image in enumerate(images):
        pyramid(root.create_group(str(number)), image, "tczyx")
    assert_same(chunkstore.open(tmp_path / "all.zarr").column("image"), images)


@pytest.mark.parametrize("options", [{"compressors": None}, {"filters": [zarr.codecs.TransposeCodec(order=(2, 0, 1))]}])
def test_raw_chunks_and_those_that_need_the_library_are_read(tmp_path, options):
    image = noise(0, 2, 10, 11)
    pyramid(zarr.create_group(tmp_path / "image.zarr"), image, "cyx", unit="nanometer", **options)
    assert_same(read_all(tmp_path / "image.zarr"), [{"image": image, "spacing": np.array([1, 0.0005, 0.0005])}])


@pytest.mark.parametrize("unit", ["centimeter", "cm"])
def test_a_voxel_size_is_in_micrometres(tmp_path, unit):
    pyramid(zarr.create_group(tmp_path / "image.zarr"), noise(0, 4, 4), "yx", (1,), unit)
    assert chunkstore.open(tmp_path / "image.zarr")[0]["spacing"].tolist() == [1, 5000, 5000]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 2}, "no level 2; its levels are 0, 1"),
        ({"level": -1}, "no level -1"),
        ({"level": "0"}, "whole number"),
        ({"level": 0, "fields": ["0"]}, "no field '0'; it has 'image'"),
        ({"fields": ["imgae"]}, "no field 'imgae'"),
    ],
)
def test_wrong_arguments_are_refused(tmp_path, options, message):
    pyramid(zarr.create_group(tmp_path / "image.zarr"), noise(0, 2, 8, 8), "cyx")
    with pytest.raises(ChunkstoreError, match=message):
        chunkstore.open(tmp_path / "image.zarr", **options)


def test_faulty_stores_are_refused_and_their_arrays_still_open(plate, tmp_path):
    path, samples = shutil.copytree(plate[0], tmp_path / "plate.zarr"), plate[1]
    with pytest.raises(ChunkstoreError, match="has no levels"):
        chunkstore.open(numbered(tmp_path / "a.h5", 1), level=0)
    root = zarr.open_group(path, mode="r+")
    del root["A/1/0/1"]
    with pytest.raises(ChunkstoreError, match=r"/A/1/0/1 .* is missing"):
        chunkstore.open(path, level=1)
    for images, message in (([{"path": "../../B/2/left"}], "within its group"), ([{"path": "7"}], "A/1/7.*missing")):
        describe(root["A/1"], {"well": {"images": images}})
        with pytest.raises(ChunkstoreError, match=f"{message}.*name their paths with fields"):
            chunkstore.open(path)
    assert_same(chunkstore.open(path, fields=["A/1/0/0"])[:]["A/1/0/0"], samples[2]["image"])


@pytest.mark.parametrize(
    ("name", "level", "arrays", "spacing"),
    [
        ("volumes/ome-zarr/ez_zarr/plate_ones.zarr", 2, {"image": "B/03/0/2"}, [1, 0.65, 0.65]),
        (
            "volumes/ome-zarr/ez_zarr/plate_ones_mip.zarr",
            None,
            {"image": "B/03/0/0", "organoids": "B/03/0/labels/organoids/0"},
            [1, 0.1625, 0.1625],
        ),
        ("volumes/ome-zarr/ngio/test_image_czyx.zarr", 1, {"image": "1", "label": "labels/label/1"}, [1, 1, 1]),
        ("zarr/ome-6001240.zarr", None, {"image": "2", "0": "labels/0/2"}, [0.5002026, 1.4415926, 1.4415926]),
    ],
)
def test_public_stores(shared, name, level, arrays, spacing):
    (sample,) = read_all(shared / name, level=level)
    assert sample.pop("spacing") == pytest.approx(spacing)
    assert sample.pop("well", None) == ("B/03" if "plate" in name else None)
    assert_same(sample, {field: zarr.open(shared / name / path, mode="r")[...] for field, path in arrays.items()})
