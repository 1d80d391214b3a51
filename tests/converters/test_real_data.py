"""Public datasets, from their files to batches."""

import gzip
import json
import re
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import COMPRESSIONS, assert_same, column, plain_samples, read_all, save_images, save_json

import chunkstore
from chunkstore import Loader
from converters import convert

CELLS = [
    *("--image", "image=Plate_2_images/{well}_01_*_{site}_{channel}_001.tif", "--stack", "channel=DAPI,GFP,RFP"),
    *("--mask", "mask=Plate_2_masks/{well}_01_*_{site}_*_MaskNuclei.tiff"),
]


@pytest.mark.parametrize(("compression", "suffix"), [*zip(COMPRESSIONS, [".zarr", ".h5", ".zarr", ".h5"], strict=True)])
def test_12_bit_camera_frames_equal_tifffiles(shared, tmp_path, cli, compression, suffix):
    store_path = tmp_path / f"store{suffix}"
    files = sorted((shared / "camera12").glob("*.tif"))
    save_json(tmp_path / "labels.json", {file.name: "worm" if "Orane" in file.name else "speckle" for file in files})
    result = cli(
        "convert", shared / "camera12", store_path, "--labels", tmp_path / "labels.json", "--compression", compression
    )
    assert result.status == 0 and "Wrote 5 samples" in result.out
    expected = [
        {"image": tifffile.imread(file), "label": np.int64("Orane" in file.name), "path": file.name} for file in files
    ]
    assert_same(read_all(store_path), expected)
    assert_same(plain_samples(store_path), expected)


def test_several_folders_each_with_its_data_json(shared, tmp_path, cli):
    photographs = sorted((shared / "coco/images").glob("*.jpg"))
    for number, folder in enumerate((tmp_path / "set1", tmp_path / "set2")):
        folder.mkdir()
        for index in range(35):
            (folder / f"{index}.jpg").symlink_to(photographs[(index + number) % 27])
        save_json(
            folder / "data.json", [{"img_path": f"{index}.jpg", "state": [number, index, -0.5]} for index in range(35)]
        )
    options = ["--mode", "RGB", "--resize", "128x128", "--filter", "lanczos"]
    assert cli("convert", tmp_path / "set1", tmp_path / "set2", tmp_path / "car.h5", *options).status == 0
    lazy, preloaded = (
        list(Loader(tmp_path / "car.h5", 64, shuffle=True, seed=0, preload=preload)) for preload in (False, True)
    )
    assert_same(preloaded, lazy)
    assert [batch["image"].shape for batch in lazy] == [(64, 128, 128, 3), (6, 128, 128, 3)]
    small = [np.asarray(Image.open(file).resize((128, 128), Image.Resampling.LANCZOS), float) for file in photographs]
    for image, (number, index, _) in zip(lazy[0]["image"], lazy[0]["state"], strict=True):
        assert np.abs(image - small[int(index + number) % 27]).mean() < 0.5


@pytest.mark.parametrize("resize", [None, (100, 200)])
def test_coco_keeps_every_image_and_annotation(shared, store_path, resize):
    convert(shared / "coco", store_path, resize=resize, keep_encoded=not resize)
    document, samples = json.loads((shared / "coco/instances.json").read_bytes()), read_all(store_path)
    names = {category["id"]: category["name"] for category in document["categories"]}
    classes = chunkstore.open(store_path).fields["labels"].classes
    assert list(classes) == [names[key] for key in sorted(names)]
    assert (len(samples), sum(len(sample["boxes"]) for sample in samples)) == (27, 149)
    assert [sample["boxes"].shape for sample in samples].count((0, 4)) == 2
    for sample, image in zip(samples, document["images"], strict=True):
        objects = [each for each in document["annotations"] if each["image_id"] == image["id"]]
        assert (sample["image_id"], sample["flickr_url"]) == (image["id"], image["flickr_url"])
        scale = [200 / image["width"], 100 / image["height"]] * 2 if resize else 1
        assert np.allclose(sample["boxes"], np.reshape([each["bbox"] for each in objects], (-1, 4)) * scale, rtol=1e-12)
        assert [classes[label] for label in sample["labels"]] == [names[each["category_id"]] for each in objects]
        for field, key in (("annotation_id", "id"), ("category_id", "category_id"), ("iscrowd", "iscrowd")):
            assert list(sample[field]) == [each[key] for each in objects]
        assert np.allclose(sample["area"], np.multiply([each["area"] for each in objects], np.prod(scale) ** 0.5))
        for found, each in zip(sample["segmentation"], objects, strict=True):
            if not resize:
                assert found == each["segmentation"]
            elif not each["iscrowd"]:
                assert np.allclose(
                    np.reshape(found[0], (-1, 2)), np.reshape(each["segmentation"][0], (-1, 2)) * scale[:2]
                )
        if not resize:
            assert_same(sample["image"], np.asarray(Image.open(shared / "coco" / sample["path"])))


def test_decoding_that_grows_the_data_names_keep_encoded(shared, tmp_path, cli):
    assert "--keep-encoded" in cli("convert", shared / "coco", tmp_path / "decoded.h5").err
    assert "--keep-encoded" not in cli("convert", shared / "coco", tmp_path / "encoded.h5", "--keep-encoded").err
    for sample in plain_samples(tmp_path / "encoded.h5"):
        assert sample["image"].tobytes() == (shared / "coco" / sample["path"]).read_bytes()


def test_cell_painting_channels_are_stacked_with_their_masks(shared, store_path, cli):
    assert cli("convert", shared / "cells", store_path, *CELLS).status == 0
    samples = read_all(store_path)
    assert [(sample["well"], sample["site"]) for sample in samples] == [
        ("B7", "3"),
        ("D6", "2"),
        ("D7", "1"),
        ("F7", "2"),
        ("H12", "1"),
    ]
    for sample in samples:
        channels = sorted((shared / "cells/Plate_2_images").glob(f"{sample['well']}_*"))
        assert_same(sample["image"], np.dstack([tifffile.imread(file) for file in channels]))
        assert_same(
            sample["mask"], tifffile.imread(*(shared / "cells/Plate_2_masks").glob(f"{sample['well']}_*Nuclei*"))
        )
        assert sample["image"].shape == (904, 1224, 3) and sample["path"] == f"Plate_2_images/{channels[0].name}"


@pytest.mark.parametrize(
    ("removed", "named"), [("*D6*GFP*", "well D6, site 2.*channel GFP"), ("*F7*Nuclei*", "well F7.*no mask")]
)
def test_an_incomplete_set_of_channels_is_named(shared, store_path, tmp_path, cli, removed, named):
    shutil.copytree(shared / "cells", tmp_path / "cells", ignore=shutil.ignore_patterns(removed))
    result = cli("convert", tmp_path / "cells", store_path, *CELLS)
    assert result.status == 1 and re.search(named, result.err)
    assert (
        cli("convert", tmp_path / "cells", store_path, *CELLS, "--skip-bad").status == 0
        and len(read_all(store_path)) == 4
    )


def test_an_idx_file_need_not_be_gzipped(shared, store_path, tmp_path):
    images, labels = (
        gzip.decompress((shared / f"mnist/t10k-{name}-ubyte.gz").read_bytes())
        for name in ("images-idx3", "labels-idx1")
    )
    (tmp_path / "images").write_bytes(images)
    (tmp_path / "labels").write_bytes(labels)
    convert(tmp_path / "images", store_path, labels="labels")
    everything = chunkstore.open(store_path)[:]
    assert (everything["image"].tobytes(), everything["label"].tolist()) == (images[16:], list(labels[8:]))


@pytest.mark.slow
def test_mnist_has_its_published_counts_and_statistics(shared, store_path, cli):
    files = [shared / "mnist/train-images-idx3-ubyte.gz", shared / "mnist/train-labels-idx1-ubyte.gz"]
    pixels = gzip.decompress(files[0].read_bytes())[16:]
    convert(files[0], store_path, labels=files[1].name)
    everything = chunkstore.open(store_path)[:]
    assert (
        list(everything) == ["image", "label"]
        and everything["image"].tobytes() == pixels
        and everything["label"].dtype == "int64"
    )
    fields = json.loads(cli("inspect", store_path, "--stats", "--json").out)["fields"]
    assert list(fields["label"]["stats"]["class_counts"].values()) == [
        5923,
        6742,
        5958,
        6131,
        5842,
        5421,
        5918,
        6265,
        5851,
        5949,
    ]
    assert [round(fields["image"]["stats"][key][0] / 255, 4) for key in ("mean", "std")] == [0.1307, 0.3081]


def assert_nothing_lost(sample, record, path_key=None, prefix=""):
    for key, value in record.items():
        name = prefix + key
        if name == path_key:
            continue
        if name not in sample:
            assert_nothing_lost(sample, value, path_key, f"{name}.")
        elif value is None and f"{name}.valid" in sample:
            assert not sample[f"{name}.valid"]
        else:
            assert (sample[name].tolist() if hasattr(sample[name], "tolist") else sample[name]) == value


def test_labelme_files_beside_their_images(shared, store_path):
    convert(shared / "labels/labelme", store_path)
    samples = read_all(store_path)
    assert len(samples) == 2
    for sample in samples:
        assert_nothing_lost(
            sample, json.loads((shared / "labels/labelme" / sample["path"]).with_suffix(".json").read_bytes())
        )


@pytest.mark.parametrize(
    ("name", "path_key"),
    [
        ("imagefolder/metadata.jsonl", "file_name"),
        ("via1/unit_test_annotation2.json", "filename"),
        ("via2/via_region_data.json", "filename"),
        ("label-studio/rectangles.json", "data.image"),
        ("label-studio/polygons.json", "data.image"),
        ("label-studio/rotated_rectangles.json", "file_upload"),
        ("records/test_int_labels.json", "image_id"),
    ],
)
def test_exports_of_labelling_tools_lose_no_label(shared, source, store_path, name, path_key):
    text = (shared / "labels" / name).read_text("utf-8")
    records = [json.loads(line) for line in text.splitlines()] if name.endswith("l") else json.loads(text)
    records = list(records.values()) if isinstance(records, dict) else records
    names = [record["data"]["image"].rpartition("/")[2] if "." in path_key else record[path_key] for record in records]
    names = [each if "." in each else f"{each}.jpg" for each in names]
    save_images(source, [names[0]])
    for each in names[1:]:
        shutil.copyfile(source / names[0], source / each)
    convert(source, store_path, labels=shared / "labels" / name)
    assert column(store_path, "path") == names
    for sample, record in zip(read_all(store_path), records, strict=True):
        assert_nothing_lost(sample, record, path_key)


def test_a_via_table_is_grouped_by_image(shared, store_path):
    convert(shared / "labels/via1", store_path, labels="unit_test_annotation1.csv", group_rows=True)
    sample = read_all(store_path)[0]
    assert sample["path"] == "test_pattern_qbist.jpg" and sample["region_id"].tolist() == list(range(8))
    assert (
        sample["region_attributes.name"][0] == 'ellipse "red"'
        and sample["file_attributes.caption"][0] == "+-08374*&$£*"
    )
    assert sample["region_shape_attributes.cx"][0] == 252 and sample["region_shape_attributes.cx.valid"][
        :2
    ].tolist() == [True, False]


def test_a_kaggle_style_table(shared, source, tmp_path):
    rows = [line.split(",") for line in (shared / "labels/csv/test_subset0.csv").read_text().split()[1:]]
    save_images(source, [rows[0][0]])
    for name, _ in rows[1:]:
        (source / name).symlink_to(rows[0][0])
    convert(source, tmp_path / "store.h5", labels=shared / "labels/csv/test_subset0.csv")
    assert column(tmp_path / "store.h5", "Label") == [int(label) for _, label in rows]


def test_a_map_from_folder_to_flower_names_the_classes(shared, source, store_path):
    save_images(source, ["1/a.png", "21/a.png", "102/a.png"])
    convert(source, store_path, classes=shared / "labels/class-map/cat_to_name.json")
    classes = chunkstore.open(store_path).fields["label"].classes
    assert len(classes) == 102
    assert [classes[label] for label in column(store_path, "label")] == [
        "pink primrose",
        "blackberry lily",
        "fire lily",
    ]
