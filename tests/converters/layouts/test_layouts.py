"""Finding label files, and matching their records with images."""

import json
import os
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from PIL import Image
from samples import assert_same, column, image_numbers, read_all, save_images, save_json, save_png

import chunkstore
from chunkstore import ChunkstoreError
from converters import convert

RECORDS = [{"file": "b.png", "label": "dog"}, {"file": "a.png", "label": "cat"}]
DOCUMENTS = {
    "records.json": json.dumps(RECORDS),
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "list.jsonl": json.dumps(RECORDS, indent=1),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "under_a_key.json": json.dumps({"version": 1, "classes": ["cat", "dog"], "samples": RECORDS}),
    "map.json": json.dumps({"b.png": "dog", "a.png": "cat"}),
    "map_of_stems.json": json.dumps({"b": "dog", "a": "cat"}),
    "map_of_records.json": json.dumps({"b.png": {"label": "dog"}, "a.png": {"label": "cat"}}),
    "map_under_a_key.json": json.dumps({"labels": {"b.png": "dog", "a.png": "cat"}}),
    "map_by_id.json": json.dumps({"x1": RECORDS[0], "x2": RECORDS[1]}),
    "table.csv": "file,label\nb.png,dog\na.png,cat",
    "table.tsv": "label\tfile\ndog\tb.png\ncat\ta.png",
}


def summary(path, key):
    """Each sample's image number, its value of `key` and its path."""
    return [(each["image"].flat[0], each[key], each["path"]) for each in read_all(path)]


def as_on_windows(text):
    return "\ufeff\r\n" + text.replace("\n", "\r\n\r\n") + "\r\n \r\n"


@pytest.mark.parametrize(
    ("name", "saved"), [*((name, as_on_windows) for name in DOCUMENTS), ("lines.json", str), ("table.tsv", str)]
)
def test_every_layout_gives_the_same_store(source, store_path, name, saved, caplog):
    save_images(source, ["a.png", "b.png", "unlabelled.png"])
    (source / name).write_bytes(saved(DOCUMENTS[name]).encode())
    convert(source, store_path)
    assert list(chunkstore.open(store_path).fields) == ["image", "label", "path"]
    assert summary(store_path, "label") == [(1, 1, "b.png"), (0, 0, "a.png")]
    assert "left out 1 image with no label" in caplog.text


def test_class_folders_ignore_hidden_files(source, store_path):
    save_images(
        source,
        ["cat/a.png", "cat/._a.png", "cat/.DS_Store", ".ipynb_checkpoints/a.png", "cat/B.PNG", "__MACOSX/cat/a.png"],
    )
    convert(source, store_path)
    assert column(store_path, "path") == ["cat/B.PNG", "cat/a.png"] and chunkstore.open(store_path).fields[
        "label"
    ].classes == ("cat",)


def test_classes_are_sorted_as_text_and_shown(source, store_path, cli, caplog):
    save_images(source, ["2/a.png", "10/deeper/a.png", "1/a.png"])
    (source / "1/loop").symlink_to(source)
    convert(source, store_path)
    assert (column(store_path, "label"), image_numbers(store_path)) == ([0, 1, 2], [2, 1, 0])
    assert "0=1, 1=10, 2=2" in cli("inspect", store_path).out and "lie deeper" in caplog.text


def test_images_beside_class_folders_are_counted_or_taken(source, store_path, caplog):
    save_images(source, ["a.png", "cat/b.png"])
    convert(source, store_path)
    assert image_numbers(store_path) == [1] and "left out 1 image" in caplog.text
    convert(source, store_path, drop="label", overwrite=True)
    assert image_numbers(store_path) == [0, 1] and list(chunkstore.open(store_path).fields) == ["image", "path"]


@pytest.mark.parametrize("given", ["store", "classes.txt", "classes.json", "class_to_idx.json", "list"])
def test_validation_takes_its_class_indices_from_training(source, store_path, tmp_path, given):
    save_images(
        source, ["train/a/0.png", "train/b/0.png", "train/c/0.png", "val/a/0.png", "val/c/0.png", "odd/z/0.png"]
    )
    convert(source / "train", store_path)
    (tmp_path / "classes.txt").write_bytes(b"\xef\xbb\xbfa\r\nb \r\n\r\nc\r\n")
    save_json(tmp_path / "classes.json", ["a", "b", "c"])
    save_json(tmp_path / "class_to_idx.json", {"c": 2, "a": 0, "b": 1})
    classes = {"store": store_path, "list": ["a", "b", "c"]}.get(given, tmp_path / given)
    convert(source / "val", tmp_path / "val.h5", classes=classes)
    assert column(tmp_path / "val.h5", "label") == [0, 2]
    with pytest.raises(ChunkstoreError, match="class 'z'"):
        convert(source / "odd", tmp_path / "odd.h5", classes=classes)


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["a/x.png", "b/x.png"], ["a\\x.png", "b\\x.png"]),
        (["a/x.png", "b/x.png"], ["D:\\data\\a\\x.png", "/home/data/b/x.png"]),
        (["deep/a/x.png", "deep/b/x.png"], ["./a/x.png", "b//x.png"]),
        (["x.png", "a/x.png"], ["x.png", "a/x.png"]),
        (["x.png", "X.png"], ["x.png", "X.png"]),
        (["x.PNG", "y.png"], ["X.png", " y "]),
        (["007.png", "7.png"], ["007", "7"]),
        (["3.png", "4.png"], [3, 4]),
        (["a.b.png", "a.png"], ["a.b", "a"]),
    ],
)
@pytest.mark.parametrize("label_file", ["labels.json", "labels.csv"])
def test_each_file_gets_its_own_label(source, tmp_path, files, names, label_file):
    save_images(source, files)
    records = [{"id": name, "n": number + 100} for number, name in enumerate(names)]
    (source / label_file).write_text(
        json.dumps(records) if "json" in label_file else "id,n\n" + "".join("{id},{n}\n".format(**r) for r in records)
    )
    convert(source, tmp_path / "store.h5")
    assert summary(tmp_path / "store.h5", "n") == [(0, 100, files[0]), (1, 101, files[1])]


@pytest.mark.parametrize(
    ("files", "names", "message"),
    [
        (["val/x.png", "y.png"], ["y.png", "train/x.png"], "record 2: there is no image 'train/x.png'"),
        (["ax.png", "y.png"], ["y.png", "x.png"], "no image 'x.png'"),
        (["x.png", "y.png"], ["y.png", "x.jpg"], "no image 'x.jpg'"),
        (["y.png"], ["y.png", "../outside.png"], "no image '../outside.png'"),
        (["y.png"], ["y.png", None], "record 2: it names no image"),
        (["a/x.png", "b/x.png"], ["x.png"], r"could be .*a/x\.png.*b/x\.png"),
        (["x.png", "x.tif"], ["x"], "could be"),
        (["x.png"], ["train/x.png", "val/x.png"], "both 'train/x.png' and 'val/x.png'"),
        (["x.png"], ["x.png", "x.png"], "record 1 and record 2.*--group-rows"),
        (["x.png"], ["nothing.png"], "names an image.*--labels none"),
    ],
)
def test_a_doubtful_match_is_an_error(source, tmp_path, files, names, message):
    save_images(source, [*files, "../outside.png"])
    save_json(source / "labels.json", [{"file": name} for name in names])
    with pytest.raises(ChunkstoreError, match=message):
        convert(source, tmp_path / "store.h5")
    if "--" in message:
        convert(source, tmp_path / "store.h5", **{"group_rows": True} if "--group" in message else {"labels": "none"})
        assert column(tmp_path / "store.h5", "path") == files


CONVERT_AND_INSPECT = """
import sys
from chunkstore.cli import main
for sys.argv[1:] in (["convert", *sys.argv[1:]], ["inspect", sys.argv[2]]):
    try:
        main()
    except SystemExit as end:
        print("status", end.code or 0, flush=True)
"""


@pytest.mark.slow
def test_accents_match_across_unicode_forms_and_print_in_any_locale(source, store_path):
    save_images(source, [unicodedata.normalize("NFD", "猫/é.png")])
    save_json(source / "labels.json", {"猫/é.png": "café"})
    command = [sys.executable, "-c", CONVERT_AND_INSPECT, source, store_path]
    result = subprocess.run(command, env=os.environ | {"LC_ALL": "C"}, capture_output=True, check=True)
    assert all("café".encode() in part for part in result.stdout.split(b"status 0")[:2])
    assert result.stdout.count(b"status 0") == 2


def test_a_file_name_that_is_not_utf8_survives(source, store_path, cli):
    name = os.fsdecode(b"caf\xe9/a.png")
    save_images(source, [name])
    assert cli("convert", source, store_path).status == 0 and column(store_path, "path") == [name]


def test_a_small_number_is_not_taken_for_the_name_of_an_image(source, store_path):
    save_images(source, ["0.png", "1.png"])
    save_json(
        source / "data.json",
        [{"label": 1, "img": "0.png", "copy": "0.png"}, {"label": 0, "img": "1.png", "copy": "1.png"}],
    )
    convert(source, store_path)
    assert (image_numbers(store_path), column(store_path, "label"), column(store_path, "copy")) == (
        [0, 1],
        [1, 0],
        ["0.png", "1.png"],
    )


def test_keys_that_name_different_images_need_a_choice(source, store_path):
    save_images(source, ["a.png", "b.png"])
    save_json(source / "data.json", [{"left": "a.png", "views": {"right": "b.png"}}])
    with pytest.raises(ChunkstoreError, match="--path-key"):
        convert(source, store_path)
    convert(source, store_path, path_key="views.right")
    assert image_numbers(store_path) == [1]


def test_the_choice_of_label_file(source, store_path, tmp_path, monkeypatch):
    save_images(source, ["a.png"])
    for value, path in enumerate(
        [source / "one.json", source / "two.json", tmp_path / "two.json", tmp_path / "three.json"]
    ):
        save_json(path, {"a.png": value})
    with pytest.raises(ChunkstoreError, match=r"--labels one\.json\n.*--labels two\.json"):
        convert(source, store_path)
    monkeypatch.chdir(tmp_path)
    for name, value in (("two.json", 1), ("three.json", 3)):
        convert(source, store_path, labels=name, overwrite=True)
        assert column(store_path, "label") == [value]
    convert(source, store_path, labels="none", overwrite=True)
    assert list(chunkstore.open(store_path).fields) == ["image", "path"]


def test_one_label_file_can_cover_several_sources(source, store_path, tmp_path):
    save_images(source, ["set1/0.png", "set2/0.png"])
    save_json(tmp_path / "all.json", {"set2/0.png": 20, "set1/0.png": 10})
    convert([source / "set1", source / "set2"], store_path, labels=tmp_path / "all.json")
    assert (image_numbers(store_path), column(store_path, "label")) == ([1, 0], [20, 10])


def test_json_files_pair_with_images_by_stem(source, store_path):
    save_images(source, ["x/a.png", "x/b.png", "x/c.png"])
    save_json(source / "x/a.json", {"n": 1})
    save_json(source / "x/b.png.json", {"n": 2})
    convert(source, store_path)
    assert column(store_path, "n") == [1, 2]
    save_json(source / "x/gone.json", {"n": 3})
    with pytest.raises(ChunkstoreError, match=r"gone\.json has no image.*--skip-bad"):
        convert(source, store_path, overwrite=True)
    convert(source, store_path, overwrite=True, skip_bad=True)
    assert column(store_path, "n") == [1, 2]


def test_json_files_may_lie_in_a_folder_of_their_own(source, store_path):
    save_images(source, ["images/a.png"])
    (source / "labels").mkdir()
    save_json(source / "labels/a.json", {"n": 1})
    convert(source, store_path, labels="labels")
    assert column(store_path, "n") == [1]


def coco(images, annotations):
    categories = [{"id": key, "name": name} for key, name in ((2**40, "far"), (0, "zero"), (90, "ninety"))]
    return {"images": images, "annotations": annotations, "categories": categories}


def test_cocos_awkward_corners_are_all_recoverable(source, store_path):
    save_images(source, ["a.png", "b.png"])
    rle = {"counts": [1, 2], "size": [4, 6]}
    annotations = [
        {
            "id": 2**33,
            "image_id": 2**35,
            "category_id": 2**40,
            "bbox": [0, 1, 2, 3],
            "area": 6,
            "iscrowd": 1,
            "segmentation": rle,
            "score": 1,
        },
        {
            "id": 1,
            "image_id": 2**35,
            "category_id": 0,
            "bbox": [1, 1, 1, 1],
            "area": 1,
            "iscrowd": 0,
            "segmentation": [[0, 0, 1, 1]],
        },
    ]
    save_json(
        source / "c.json", coco([{"id": 1, "file_name": "a.png"}, {"id": 2**35, "file_name": "b.png"}], annotations)
    )
    convert(source, store_path)
    empty, full = read_all(store_path)
    assert chunkstore.open(store_path).fields["labels"].classes == ("zero", "ninety", "far")
    assert_same([empty["boxes"], full["boxes"]], [np.zeros((0, 4)), np.array([[0.0, 1, 2, 3], [1, 1, 1, 1]])])
    assert [full[name].tolist() for name in ("image_id", "labels", "category_id", "annotation_id", "score.valid")] == [
        2**35,
        [2, 0],
        [2**40, 0],
        [2**33, 1],
        [True, False],
    ]
    assert (empty["segmentation"], full["segmentation"]) == ([], [rle, [[0, 0, 1, 1]]])


def test_coco_without_annotations_still_has_its_fields(source, store_path):
    save_images(source, ["a.png"])
    save_json(source / "c.json", coco([{"id": 1, "file_name": "a.png"}], []))
    convert(source, store_path, resize=2)
    assert_same(read_all(store_path)[0]["boxes"], np.zeros((0, 4)))


@pytest.mark.parametrize(
    ("images", "annotation", "message"),
    [
        ([1, 1], {"image_id": 1}, "image id 1 is repeated"),
        ([1, 2], {"image_id": 3}, "annotation 5: its image id, 3"),
        ([1, 2], {"image_id": 1, "category_id": 4}, "annotation 5: its category id, 4"),
        ([1, 2], {"image_id": 1, "bbox": [1, 2]}, "annotation 5: its bbox"),
    ],
)
def test_a_coco_file_that_contradicts_itself_is_refused(source, store_path, images, annotation, message):
    save_images(source, ["0.png", "1.png"])
    save_json(
        source / "c.json",
        coco([{"id": key, "file_name": f"{n}.png"} for n, key in enumerate(images)], [{"id": 5, **annotation}]),
    )
    with pytest.raises(ChunkstoreError, match=message):
        convert(source, store_path)


def test_a_coco_box_agrees_with_the_upright_pixels(source, store_path):
    pixels, exif = np.zeros((32, 64), np.uint8), Image.Exif()
    pixels[:16, :16], exif[274] = 255, 6
    Image.fromarray(pixels).save(source / "a.jpg", exif=exif)
    box = {"id": 1, "image_id": 1, "category_id": 0, "bbox": [16, 0, 16, 16]}
    save_json(source / "c.json", coco([{"id": 1, "file_name": "a.jpg", "width": 32, "height": 64}], [box]))
    convert(source, store_path)
    assert read_all(store_path)[0]["image"][0:16, 16:32].min() > 200
    save_json(source / "c.json", coco([{"id": 1, "file_name": "a.jpg", "width": 64, "height": 32}], [box]))
    convert(source, store_path, overwrite=True)
    assert read_all(store_path)[0]["image"][:16, :16].min() > 200


def test_patterns_resize_masks_by_nearest_and_take_labels(source, store_path):
    for name in ("a_1", "b_1"):
        save_png(source / f"img/[{name}].png", np.full((8, 8), 9, np.uint16))
        save_png(source / f"seg/{name}_mask.png", np.kron(np.uint8([[0, 200], [7, 0]]), np.ones((4, 4), np.uint8)))
    save_json(source / "labels.json", {"[b_1].png": 2, "[a_1].png": 1})
    convert(source, store_path, image={"photo": "img/[{id}].png"}, mask={"nuclei": "seg/{id}_mask.*"}, resize=2)
    assert column(store_path, "id") == ["b_1", "a_1"] and column(store_path, "label") == [2, 1]
    assert column(store_path, "nuclei")[0] == [[0, 200], [7, 0]]
    assert [chunkstore.open(store_path).fields[name].role for name in ("photo", "nuclei")] == ["image", "mask"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image": "image=*_{c}.png"}, "both match"),
        ({"image": "image={n}.tif"}, "no file"),
        ({"image": "image=a_{c}.png", "mask": "mask={n}_{c}.png"}, "captures {n}"),
        ({"image": "image={n}_x.png", "stack": "c=x,y"}, "needs {c}"),
        ({"image": "image={n}_y.png", "mask": "mask={n}_x.png"}, r"b_x\.png: no image has the same captures"),
    ],
)
def test_patterns_that_do_not_pair_files_are_refused(source, store_path, options, message):
    save_images(source, ["a_x.png", "a_y.png", "b_x.png"])
    with pytest.raises(ChunkstoreError, match=message):
        convert(source, store_path, **options)
