"""What people try first, and where the advice then leads."""

import re
import shlex
import shutil
import tarfile
import zipfile

import h5py
import numpy as np
import pytest
import zarr
from archives import pack
from samples import column, save_images

import chunkstore
from converters import convert
from converters.options import Options
from converters.report import Report
from converters.run import run


def advice(result, pattern):
    return shlex.split(re.search(pattern, result.err)[1])


def save_scans(folder, names):
    nibabel = pytest.importorskip("nibabel")
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(np.full((7, 6, 5), number, np.uint8), np.eye(4)), folder / name)


@pytest.mark.parametrize(
    "forms",
    [
        ["imagesTr/{}_0000.nii.gz", "imagesTr/{}_0001.nii.gz", "labelsTr/{}.nii.gz"],
        ["{0}/{0}_flair.nii.gz", "{0}/{0}_t1.nii.gz", "{0}/{0}_seg.nii.gz"],
        ["{}/imaging.nii.gz", "{}/segmentation.nii.gz"],
        ["volume-{}.nii", "segmentation-{}.nii"],
    ],
)
def test_scans_with_masks_are_refused_with_the_patterns_that_pair_them(source, store_path, cli, forms):
    save_scans(source, [form.format(case) for case in ("c_1", "c_10") for form in forms])
    if "Tr" in forms[0]:
        (source / "dataset.json").write_text('{"numTraining": 2}')
    refused = cli("convert", source, store_path)
    assert refused.status == 1
    assert cli("convert", source, store_path, *advice(refused, "their masks: .*? (--image .*)")).status == 0
    with chunkstore.open(store_path) as dataset:
        found = {each["case"]: [*np.unique(each["image"]), *np.unique(each["mask"])] for each in dataset}
    assert found == {"c_1": [*range(len(forms))], "c_10": [*range(len(forms), 2 * len(forms))]}
    assert cli("convert", source, store_path, "--labels", "none", "--overwrite").status == 0
    assert len(column(store_path, "path")) == 2 * len(forms)


@pytest.mark.parametrize("other", ["no_mask", "bare"])
def test_a_class_called_mask_is_only_a_class(source, store_path, cli, other):
    save_images(source, [f"{folder}/{name}.png" for folder in ("mask", other) for name in ("0", "1")])
    result = cli("convert", source, store_path)
    assert (result.status, result.err) == (0, "")


@pytest.mark.parametrize("suffix", [None, ".zip", ".tar.gz"])
def test_class_folders_are_found_within_a_wrapper(source, store_path, cli, suffix):
    save_images(source, ["all/Pet Images/cat/0.png", "all/Pet Images/dog/0.png"])
    (source / "README").write_text("Pets")
    given = pack(source, suffix) if suffix else source
    assert not cli("convert", given, store_path).err and column(store_path, "label") == [0, 1]
    assert not cli("convert", f"{given}/all/Pet Images", store_path, "--overwrite").err
    assert (column(store_path, "path"), column(store_path, "label")) == (["cat/0.png", "dog/0.png"], [0, 1])
    assert cli("convert", f"{given}/absent", store_path, "--overwrite").status == 1


def test_an_archive_within_an_archive_can_be_reached(source, store_path, cli, tmp_path):
    save_images(source, ["cat/0.png", "dog/0.png"])
    with zipfile.ZipFile(tmp_path / "download.zip", "w") as outer:
        outer.write(pack(source, ".zip"), "pets.zip")
    inner = advice(cli("convert", tmp_path / "download.zip", store_path), "as SOURCE, as in (.*)")
    assert cli("convert", *inner, store_path).status == 0
    assert column(store_path, "label") == [0, 1]


@pytest.mark.parametrize("tops", [("Testing", "Training"), ("seg_test/seg_test", "seg_train/seg_train")])
def test_splits_may_have_other_names(source, store_path, cli, tops):
    save_images(source, [f"{top}/{name}/0.png" for top in tops for name in ("cat", "dog")])
    assert not cli("convert", source, store_path).err
    with chunkstore.open(store_path, split="train") as dataset:
        assert dataset.fields["label"].classes == ("cat", "dog") and len(dataset) == 2


def test_splits_beside_another_folder_have_the_classes_below_them(source, store_path, cli):
    save_images(source, [f"{top}/{name}/0.png" for top in ("extra", "test", "train") for name in ("cat", "dog")])
    assert not cli("convert", source, store_path).err
    assert (column(store_path, "label"), column(store_path, "split")[::2]) == ([0, 1] * 3, ["extra", "test", "train"])


@pytest.mark.parametrize("folders", [["images"], ["train2017", "val2017"]])
def test_a_deeper_label_file_is_read_where_the_images_have_no_other(source, store_path, cli, folders):
    save_images(source, [f"{folder}/{number}.png" for number, folder in enumerate(folders)])
    (source / "annotations").mkdir()
    (source / "annotations/all.csv").write_text("file,age\n0.png,7\n")
    assert cli("convert", source, store_path).status == 0 and column(store_path, "age") == [7]


@pytest.mark.parametrize(
    ("names", "text"),
    [
        (["test/0.png", "train/1.png"], "file,label\n0.png,0\n"),
        ([f"{number}.png" for number in range(5)], "file,label\n0.png,0\n"),
        ([*(f"{number}.png" for number in range(4)), "old/0.png"], None),
    ],
)
def test_labels_that_leave_out_the_bulk_of_the_images_are_refused(source, store_path, cli, names, text):
    save_images(source, names)
    if text:
        (source / "answers.csv").write_text(text)
    flags = advice(cli("convert", source, store_path), "pass (.*) to take them all, or --skip-bad")
    assert cli("convert", source, store_path, *flags).status == 0 and column(store_path, "path") == names
    assert cli("convert", source, store_path, "--skip-bad", "--overwrite").status == 0
    assert len(column(store_path, "path")) == 1


@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize("top", ["", "train/"])
def test_an_empty_folder_is_a_class_in_an_archive(source, store_path, cli, kind, top):
    save_images(source, [f"{top}cat/0.png", f"{top}dog/0.png"])
    (source / top / "bird").mkdir()
    archive = shutil.make_archive(source, kind, source.parent, source.name)
    assert not cli("convert", archive, store_path).err and column(store_path, "label") == [1, 2]


def test_an_archive_that_is_not_read_is_called_one(tmp_path, cli):
    (tmp_path / "pets.rar").write_bytes(b"Rar!\x1a\x07\0")
    assert "unpack it" in cli("convert", tmp_path / "pets.rar", tmp_path / "pets.h5").err


def test_unpacking_a_compressed_tar_reports_its_progress(source, tmp_path):
    save_images(source, ["0.png"])
    (source / "noise.bin").write_bytes(np.random.default_rng(0).bytes(3 << 20))
    with tarfile.open(tmp_path / "a.tgz", "w:gz", compresslevel=1) as tar:
        tar.add(source, "a")
    stages = []

    class Recorded(Report):
        def stage(self, name, total, done=0):
            stages.append([total, done])

        def advance(self, count):
            stages[-1][1] += count

    run([tmp_path / "a.tgz"], tmp_path / "a.h5", Options(), Recorded())
    assert stages[0] == [3, 3]


@pytest.fixture
def yolo(source):
    save_images(source, ["images/a.png"])
    (source / "labels").mkdir()
    (source / "labels/a.txt").write_text("1 0.5 0.5 0.5 0.5\n")
    (source / "data.yaml").write_text("nc: 2\nnames: [cat, dog]\n")
    return source


def test_the_lines_of_a_yaml_are_not_classes(yolo, store_path, cli, tmp_path):
    settings = (yolo / "data.yaml").rename(tmp_path / "data.yaml")
    assert "as --labels" in cli("convert", yolo, store_path, "--classes", settings).err
    assert cli("convert", yolo, store_path, "--labels", settings).status == 0
    with chunkstore.open(store_path) as dataset:
        assert dataset.fields["labels"].classes == ("cat", "dog")


@pytest.mark.parametrize("text", ["a: [1\n", "a: !!python/tuple [1]\n", "a: 1\n---\nb: 2\n"])
def test_a_fault_in_an_unrelated_yaml_stops_nothing(yolo, store_path, cli, text):
    (yolo / "options.yaml").write_text(text)
    assert cli("convert", yolo, store_path).status == 0
    (yolo / "options.yaml").write_text(f"names: [a]\n{text}")
    assert "options.yaml" in cli("convert", yolo, store_path, "--overwrite").err


def test_a_folder_of_yolo_labels_is_found_from_above(yolo, store_path, cli):
    assert "the folder above" in cli("convert", yolo / "images", store_path, "--labels", yolo / "labels").err
    assert cli("convert", yolo, store_path, "--labels", "none").status == 0
    with chunkstore.open(store_path) as dataset:
        assert set(dataset.fields) == {"image", "path"}


@pytest.mark.parametrize("other", [np.zeros(2), np.zeros(5, "i4,f4")])
def test_another_tools_file_is_converted_by_naming_its_images(tmp_path, store_path, cli, other):
    pixels = np.arange(5 * 3 * 8 * 8).reshape(5, 3, 8, 8).astype(np.uint16)
    with h5py.File(theirs := tmp_path / "theirs.h5", "w") as file:
        file["X train"], file["y"], file["other"] = pixels, np.arange(5), other
    flags = advice(cli("convert", theirs, store_path), "as in (--image .*), and")
    assert ("left out /other" in cli("convert", theirs, store_path, *flags).err) == (len(other) == 5)
    assert np.array_equal(column(store_path, "image"), pixels) and column(store_path, "y") == [*range(5)]
    flags += ["--resize", "4", "--overwrite"]
    flags += advice(cli("convert", theirs, store_path, *flags), r"as in (--axes \S+) for channels first")
    assert cli("convert", theirs, store_path, *flags).status == 0
    assert np.shape(column(store_path, "image")) == (5, 3, 4, 4)


def test_a_lone_label_file_is_told_to_give_its_folder(source, store_path, cli):
    (source / "a.csv").write_text("file,label\na.png,cat\n")
    assert "as SOURCE give the folder" in cli("convert", source / "a.csv", store_path).err


def test_zarr_is_found_in_a_folder_and_refused_in_an_archive(source, store_path, cli):
    zarr.open_group(source / "a.zarr", mode="w").create_array("raw", data=np.ones((4, 6), np.uint16))
    flags = [each.replace("ARRAY", "raw") for each in advice(cli("convert", source, store_path), "as in (.*)")]
    assert "unpack it" in cli("convert", pack(source, ".zip"), store_path, *flags).err
    assert cli("convert", source, store_path, *flags).status == 0


def test_what_a_split_skips_is_named_from_the_top(source, store_path, cli):
    save_images(source, ["train/i/0.png", "train/m/0.png", "val/i/0.png", "val/i/1.png", "val/m/1.png"])
    result = cli("convert", source, store_path, "--skip-bad", "--image=image=i/{n}.png", "--mask=mask=m/{n}.png")
    assert "lists: val/i/0.png" in result.out


@pytest.mark.parametrize("option", [["--dtype", "label=int8"], ["--rename", "label=a"]])
def test_no_option_turns_splits_into_classes(source, store_path, cli, option):
    save_images(source, ["test/0.png", "train/0.png"])
    assert "finds nothing to apply to" in cli("convert", source, store_path, *option).err
    save_images(source / "pets", ["test/cat/0.png", "train/dog/0.png"])
    assert cli("convert", source / "pets", store_path, *option).status == 0
    assert column(store_path, "split") == ["test", "train"]


def test_a_stacked_capture_takes_only_its_values(source, store_path):
    save_images(source, [f"{case}_{channel}.png" for case in ("a", "liver_7", "liver_8") for channel in ("0", "1")])
    convert(source, store_path, image="image={case}_{channel}.png", stack="channel=0,1")
    assert column(store_path, "case") == ["a", "liver_7", "liver_8"]


def test_a_dataset_json_that_has_labels_is_read_beside_patterns(source, store_path, caplog):
    save_images(source, ["a.png"])
    (source / "dataset.json").write_text('{"numTraining": 1, "training": [{"image": "a.png", "label": 7}]}')
    convert(source, store_path, image="image={name}.png", resize=2)
    assert column(store_path, "label") == [7] and "source pixels" not in caplog.text
