"""YOLO folders and their .yaml."""

import json
import shutil

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools import mask as coco_mask
from samples import assert_same, column, read_all, save_json, save_png

import chunkstore
from chunkstore import DataError
from chunkstore.transforms import DropBoxes, InstanceMasks, RandomFlip
from converters import convert, run
from converters.plan import StorePlan

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")

ROW = "1 0.5 0.25 0.25 0.5\n"
BOX = [15, 0, 10, 10]  # Of that row, in an image 20 high and 40 wide.
SETTINGS = "train: images/train\nval: images/val\nnames: [cat, dog]\n"


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            save_png(folder / name, np.tile(np.arange(40, dtype=np.uint8), (20, 1)))
        else:
            (folder / name).write_text(text, "utf-8")
    return folder


def lay_out_pets(folder):
    images = dict.fromkeys(["images/train/a.b.png", "images/train/empty.png", "images/val/c.png"])
    return lay_out(folder, images | {"labels/train/a.b.txt": ROW, "labels/val/c.txt": ROW * 2, "data.yaml": SETTINGS})


@pytest.fixture
def pets(source):
    return lay_out_pets(source)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    convert(lay_out_pets(folder / "pets"), folder / "plain.h5")
    return read_all(folder / "plain.h5")


@pytest.mark.parametrize("points", ["0.4 0.2 0.6 0.3", "0.4 0.2 1 0.6 0.3 1"])
def test_rows_of_one_length_need_a_yaml_to_tell_poses_from_polygons(source, store_path, points):
    row = f"{ROW.strip()} {points}\n"
    lay_out(source, {"images/a.png": None, "labels/a.txt": row * 2})
    with pytest.raises(DataError, match=r"data\.yaml.*kpt_shape"):
        convert(source, store_path)
    lay_out(source, {"data.yaml": f"names: [cat, dog]\nkpt_shape: [2, {len(points.split()) // 2}]"})
    convert(source, store_path)
    assert column(store_path, "boxes") == [[BOX, BOX]]


def test_labels_in_a_folder_of_another_name_are_not_lost(pets, store_path):
    (pets / "labels/val").rename(pets / "labels/valid")
    with pytest.raises(DataError, match=r"sought in labels/val/c\.txt"):
        convert(pets, store_path)
    (pets / "labels/valid").rename(pets / "labels/val")
    convert(pets, store_path)
    assert column(store_path, "boxes")[-1] == [BOX, BOX]


def test_a_split_whose_path_is_wrong_is_not_lost(pets, store_path):
    lay_out(pets, {"data.yaml": SETTINGS.replace("images/val", "images/held")})
    with pytest.raises(DataError, match="correct its paths"):
        convert(pets, store_path)


def classes_of(path):
    with chunkstore.open(path) as dataset:
        return dataset.fields["labels"].classes


@pytest.mark.parametrize("name", ["data.yaml", "roboflow_data.yaml"])
def test_real_boxes_are_the_fractions_times_the_size(shared, store_path, caplog, name):
    root = shared / "layouts/yolo/road-signs"
    convert(root / name, store_path, keep_encoded=True)
    names, samples = yaml.safe_load((root / name).read_bytes())["names"], read_all(store_path)
    assert classes_of(store_path) == tuple(names[index] for index in range(10))
    assert len(samples) == 11 and not caplog.text
    for sample in samples:
        rows = np.loadtxt(root / sample["path"].replace("images", "labels").replace(".jpg", ".txt"), ndmin=2)
        size = Image.open(root / sample["path"]).size
        assert np.allclose(sample["boxes"], np.hstack([(rows[:, 1:3] - rows[:, 3:] / 2) * size, rows[:, 3:] * size]))
        assert sample["labels"].tolist() == rows[:, 0].tolist() and sample["split"] == sample["path"].split("/")[0]


def test_of_two_yaml_files_the_usual_one_is_read_and_others_need_choosing(pets, store_path, caplog):
    (pets / "other.yaml").write_text(SETTINGS.replace("cat", "cow"))
    convert(pets, store_path)
    assert classes_of(store_path) == ("cat", "dog") and "not other.yaml" in caplog.text
    (pets / "data.yaml").rename(pets / "one.yaml")
    with pytest.raises(DataError, match="choose one with --labels"):
        convert(pets, store_path, overwrite=True)
    convert(pets, store_path, overwrite=True, labels="other.yaml")
    assert classes_of(store_path) == ("cow", "dog")


def test_boxes_and_labels_are_as_from_coco(pets, tmp_path, store_path, cli):
    result = cli("convert", pets, store_path)
    assert (result.status, result.err) == (0, "")
    document = {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(["a.b.png", "empty.png", "c.png"])],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [{"image_id": number, "category_id": 2, "bbox": BOX} for number in (0, 2, 2)],
    }
    save_json(tmp_path / "coco.json", document)
    convert(pets, tmp_path / "coco.h5", labels=tmp_path / "coco.json")
    with chunkstore.open(store_path) as ours, chunkstore.open(tmp_path / "coco.h5", fields=["boxes", "labels"]) as coco:
        assert all(ours.fields[name] == field for name, field in coco.fields.items())
        assert_same(read_all(store_path, fields=["boxes", "labels"]), list(coco))
    assert column(store_path, "split") == ["train", "train", "val"]


@pytest.mark.parametrize("way", ["yaml", "labels", "zip", "gztar", "windows", "utf-16", "stale", "lists", "elsewhere"])
def test_every_way_to_give_it_makes_the_same_store(pets, plain, tmp_path, way, caplog):
    source, options, settings = pets, {}, pets / "data.yaml"
    if way == "yaml":
        source = settings
    elif way == "labels":
        options = {"labels": settings.rename(tmp_path / "pets.yml")}
    elif way in ("zip", "gztar"):
        source = shutil.make_archive(tmp_path / "packed", way, tmp_path, pets.name)
    elif way in ("windows", "utf-16"):
        options = {"encoding": way} if way == "utf-16" else {}
        for file in [settings, *pets.rglob("*.txt")]:
            text = file.read_text().replace("/", "\\").replace("0.5", "0,5").replace("\n", " \r\n\r\n")
            file.write_bytes(text.encode(options.get("encoding", "utf-8-sig")))
    elif way == "stale":
        source = (
            lay_out(pets, {"data.yaml": "path: C:\\gone\n" + SETTINGS.replace(": im", ": /gone/too/im")}) / "data.yaml"
        )
    elif way == "lists":
        listed = {"train.txt": "./images/train/a.b.png\n/gone/images/train/empty.png\n"}
        lay_out(pets, listed | {"data.yaml": SETTINGS.replace("images/train", "[train.txt]")})
    else:
        settings.unlink()
        source = lay_out(tmp_path, {"cfg/pets.yaml": "path: ../source\n" + SETTINGS}) / "cfg/pets.yaml"
    convert(source, tmp_path / "other.h5", **options)
    assert_same(read_all(tmp_path / "other.h5"), plain)
    assert classes_of(tmp_path / "other.h5") == ("cat", "dog") and not caplog.text


def test_suffixes_may_be_in_capitals(pets, store_path):
    for file in [pets / "data.yaml", *pets.rglob("*.txt")]:
        file.rename(file.with_suffix(file.suffix.upper()))
    convert(pets, store_path)
    assert (column(store_path, "boxes"), classes_of(store_path)) == ([[BOX], [], [BOX, BOX]], ("cat", "dog"))


def test_splits_are_chosen_and_appended(pets, store_path):
    (pets / "images/val").rename(pets / "images/valid")
    (pets / "labels/val").rename(pets / "labels/valid")
    convert(pets, store_path, split="train", resize=(10, 10))
    (pets / "labels/train/a.b.txt").write_text("a fault in a split that is not asked for")
    convert(pets / "data.yaml", store_path, split="valid", resize=(10, 10), append=True)
    assert column(store_path, "split") == ["train", "train", "val"]
    assert column(store_path, "boxes") == [[[3.75, 0, 2.5, 5]] * count for count in (1, 0, 2)]


def test_an_image_of_two_splits_is_stored_once_and_an_absent_split_is_told(pets, store_path, caplog):
    lay_out(pets, {"data.yaml": "val: images/train\ntrain: images/train\ntest: ../test/images\nnc: 2\n"})
    convert(pets, store_path)
    assert column(store_path, "split") == ["train"] * 2
    assert all(words in caplog.text for words in ("stored once", "test: ../test/images", "left out 1 image"))


@pytest.mark.parametrize(
    ("files", "options", "names"),
    [
        ({"data.yaml": "names: {1: no, 0: 010}"}, {}, ("010", "no")),
        ({"data.yaml": "base: &base {names: [a, b]}\n<<: *base"}, {}, ("a", "b")),
        ({"classes.txt": "a b\r\nc\r\n", "notes.json": "{}"}, {}, ("a b", "c")),
        ({"labels/classes.txt": "a\nb"}, {}, ("a", "b")),
        ({}, {"classes": ["a", "b", "c"]}, ("a", "b", "c")),
        ({}, {}, ("0", "1")),
    ],
)
def test_classes_are_named_as_they_were_written(source, store_path, caplog, files, options, names):
    convert(lay_out(source, {"images/a.png": None, "labels/a.txt": ROW} | files), store_path, **options)
    assert (classes_of(store_path), column(store_path, "labels")) == (names, [[1]])
    assert bool(caplog.text) == (not files and not options)


def test_text_files_may_lie_beside_their_images(source, store_path):
    convert(lay_out(source, {"a.png": None, "a.txt": ROW, "classes.txt": "cat\ndog"}), store_path)
    assert column(store_path, "boxes") == [[BOX]]


def test_fractions_are_of_the_upright_image(source, store_path, caplog):
    lay_out(source, {"labels/a.txt": ROW, "data.yaml": "nc: 2", "images/.keep": ""})
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (20, 40)).save(source / "images/a.jpg", exif=exif)
    convert(source, store_path)
    assert column(store_path, "boxes") == [[BOX]] and not caplog.text
    convert(source, store_path, no_exif=True, overwrite=True)
    assert column(store_path, "boxes") == [[[7.5, 0, 5, 20]]] and "of the stored pixels" in caplog.text


@pytest.mark.parametrize("resize", [None, (60, 90)])
def test_real_polygons_are_drawn_as_pycocotools_draws_them(shared, source, store_path, caplog, resize):
    shutil.copytree(
        shared / "layouts/yolo/labelformat-segment", source, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    source.chmod(0o755)
    files = sorted((source / "labels").iterdir())
    for file in files:
        save_png(source / "images" / f"{file.stem}.png", np.zeros((120, 160), np.uint8))
    convert(source, store_path, resize=resize)
    height, width = resize or (120, 160)
    loader = chunkstore.Loader(store_path, 1, transforms=[InstanceMasks(), DropBoxes(0)])
    for file, batch in zip(files, loader, strict=True):
        for line, box, mask in zip(file.read_text().splitlines(), batch["boxes"][0], batch["masks"][0], strict=True):
            corners = np.array(line.split()[1:], float).reshape(-1, 2) * [width, height]
            drawn = coco_mask.decode(coco_mask.frPyObjects([corners.ravel().tolist()], height, width))[..., 0]
            assert np.array_equal(mask, drawn) and np.allclose(box, [*corners.min(0), *np.ptp(corners, axis=0)])
    assert not caplog.text


def test_boxes_and_backgrounds_join_a_store_of_polygons(pets, store_path):
    lay_out(pets, {"labels/train/a.b.txt": "0 0 0 0.5 0 0.5 0.5\n" + ROW})
    convert(pets, store_path, split="train")
    convert(pets, store_path, split="val", append=True)
    lay_out(pets, {"labels/val/c.txt": ""})
    convert(pets, store_path, split="val", append=True)
    assert column(store_path, "segmentation") == [[[[0, 0, 20, 0, 20, 10]], []], [], [[], []], []]
    assert column(store_path, "boxes") == [[[0, 0, 20, 10], BOX], [], [BOX, BOX], []]


@pytest.mark.parametrize("width", [2, 3])
def test_poses_are_scaled_and_change_sides_in_a_flip(source, store_path, width):
    points = np.array([[0.25, 0.5, 2], [0, 0, 0], [0.5, 0.25, 1]])[:, :width]
    files = dict.fromkeys(f"images/{number}.png" for number in range(8))
    files |= {f"labels/{number}.txt": ROW.strip() + " " + " ".join(map(str, points.flat)) for number in range(8)}
    settings = json.dumps({"names": ["a", "b"], "kpt_shape": [3, width], "flip_idx": [2, 1, 0]})
    convert(lay_out(source, files | {"data.yaml": settings}), store_path, resize=(40, 20), filter="nearest")
    (batch,) = chunkstore.Loader(store_path, 8, transforms=[RandomFlip()], ragged="pad")
    plain, mirrored = np.array([[[5, 20, 2], [0, 0, 0], [10, 10, 1]], [[10, 10, 1], [0, 0, 0], [15, 20, 2]]])[
        ..., :width
    ]
    are_flipped = batch["image"][:, 0, 0] > 20
    assert 0 < are_flipped.sum() < 8
    assert np.array_equal(batch["keypoints"][:, 0], np.where(are_flipped[:, None, None], mirrored, plain))


BAD_ROWS = [
    "2 .5 .5 .1 .1",
    "-1 .5 .5 .1 .1",
    "0.5 .5 .5 .1 .1",
    "dog .5 .5 .1 .1",
    "0 .5 .5 .1",
    "0 .5 .5 .1 .1 .9",
    "0 20 10 4 4",
    "0 nan .5 .1 .1",
    "0 1e999 .5 .1 .1",
    "0 .5 .5 -.005 .1",
    "0,.5,.5,.1,.1",
    "0 0 0 1 0 1 2",
]


@pytest.mark.parametrize("row", BAD_ROWS)
def test_a_bad_row_is_told_by_file_and_line(pets, store_path, row):
    lay_out(pets, {"labels/val/c.txt": f"{ROW}\n{row}"})
    with pytest.raises(DataError, match=r"c\.txt, line 3: .*--skip-bad"):
        convert(pets, store_path)


def test_the_samples_of_bad_rows_can_be_skipped(pets, store_path):
    for number, row in enumerate(BAD_ROWS):
        lay_out(pets, {f"images/val/{number}.png": None, f"labels/val/{number}.txt": f"{ROW}\n{row}"})
    convert(pets, store_path, skip_bad=True)
    assert column(store_path, "path") == ["images/train/a.b.png", "images/train/empty.png", "images/val/c.png"]


def test_a_turned_box_may_have_a_corner_outside_its_image(pets, store_path):
    lay_out(pets, {"labels/val/c.txt": "0 -0.25 0.5 0.25 0 0.75 0.5 0.25 1.125"})
    convert(pets, store_path, split="val")
    assert column(store_path, "segmentation") == [[[[-10, 10, 10, 0, 30, 10, 10, 22.5]]]]


def test_a_label_file_without_its_image_is_not_lost_in_silence(pets, store_path):
    with pytest.raises(DataError, match=r"lost\.txt: there is no image"):
        convert(lay_out(pets, {"labels/val/lost.txt": ROW}), store_path)
    (pets / "images/train/a.b.png").write_bytes(b"cut")
    convert(pets, store_path, skip_bad=True)
    assert column(store_path, "boxes") == [[], [BOX, BOX]]


@pytest.mark.parametrize(
    "line",
    [
        "names: [a",
        "names: {0: a, 2: b}",
        "names: [[a], b]",
        "nc: 3\nnames: [a, b]",
        "nc: many",
        "kpt_shape: [3, 4]\nnc: 2",
        "flip_idx: [1, 2, 0]\nkpt_shape: [3, 2]\nnc: 2",
        "names: !!python/name:os.getcwd",
    ],
)
def test_a_bad_yaml_is_told_by_file_and_key(pets, tmp_path, line):
    with pytest.raises(DataError, match=rf"data\.yaml: .*({line.partition(':')[0]}|line 2)"):
        convert(lay_out(pets, {"data.yaml": f"train: images/train\n{line}"}), tmp_path / "out.h5")


def test_a_conversion_resumes_unless_a_label_has_changed(pets, store_path, monkeypatch, caplog):
    def load(plan, rows, whole=StorePlan.load):
        if rows.start == 2:
            raise InterruptedError
        return whole(plan, rows)

    with monkeypatch.context() as patched:
        for name, value in {"FILES_PER_JOB": 1, "COMMIT_SECONDS": 0}.items():
            patched.setattr(run, name, value)
        patched.setattr(StorePlan, "load", load)
        with pytest.raises(InterruptedError):
            convert(pets, store_path)
    with pytest.raises(chunkstore.StoreError, match="unfinished"):
        convert(lay_out(pets, {"labels/train/a.b.txt": "0" + ROW[1:]}), store_path)
    convert(lay_out(pets, {"labels/train/a.b.txt": ROW}), store_path)
    assert "resuming" in caplog.text and column(store_path, "boxes") == [[BOX], [], [BOX, BOX]]
