"""The examples, and the benchmark's harness, run."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
from launching import run_together
from samples import read_all

ROOT = Path(__file__).parents[1]


def run(example, *arguments, needs=None):
    if needs and not importlib.util.find_spec(needs):
        pytest.skip(f"{needs} is not installed")
    result = subprocess.run(
        [sys.executable, ROOT / "examples" / example, *arguments], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_demo_streams_uint16(cells):
    assert run("stream.py", cells).count("images (8, 64, 64) uint16") == 3


def test_a_few_batches_of_mnist_teach_a_model(shared, cells):
    output = run("mnist_torch.py", shared / "mnist", "40", needs="torch")
    assert "(128, 1, 28, 28)" in output and float(output.split()[-1]) > 0.8


def test_microscopy_crops(shared, cells):
    assert run("microscopy_crops.py", shared / "cells").count("(2, 3, 256, 256) uint16 (2, 256, 256)") == 2


def test_patches_of_a_scan_teach_a_model_that_predicts_all_of_it(shared, cells):
    nibabel, scans = pytest.importorskip("nibabel"), shared / "volumes/nifti/totalsegmentator"
    for link, name in (("imagesTr/ct_0000", "ct_sm"), ("labelsTr/ct", "seg")):
        Path("organs", link).parent.mkdir(parents=True)
        Path(f"organs/{link}.nii.gz").symlink_to(scans / f"example_{name}.nii.gz")
    run("volume_patches.py", "organs", needs="torch")
    predicted, truth = nibabel.load("ct.nii.gz"), nibabel.load(scans / "example_seg.nii.gz")
    assert (predicted.affine == truth.affine).all() and (predicted.get_fdata() == (truth.get_fdata() > 0)).mean() > 0.75


def test_coco_boxes(shared, cells):
    output = run("coco_boxes.py", shared / "coco")
    assert output.count("(8, 320, 320, 3)") == 3 and "person" in output


def test_yolo_letterbox(shared, cells):
    output = run("yolo_letterbox.py", shared / "layouts/yolo/road-signs/data.yaml")
    assert output.count("(3, 416, 416, 3)") == 2 and "Speedlimit_50" in output


def test_tensorflow_fits_a_model_on_uint16(cells):
    output = run("tensorflow_uint16.py", cells, needs="tensorflow")
    assert "dtype=tf.uint16" in output and output.count("3/3 -") == 3


def test_paddle_trains_on_the_true_values(cells):
    brightest = max(sample["image"].max() for sample in read_all(cells))
    assert f"brightest {brightest}" in run("paddle_static.py", cells, needs="paddle")


def test_lightning_trains_and_resumes(cells):
    assert run("lightning_fit.py", cells, needs="lightning").splitlines()[-1] == "epoch 4, step 12"


def test_transformers_trains_and_evaluates_each_sample_once(cells):
    assert "6 predictions for 6 samples" in run("transformers_trainer.py", cells, needs="transformers")


def test_distributed_training_resumes_to_the_same_losses(cells):
    pytest.importorskip("torch")

    def train(steps):
        command = [sys.executable, ROOT / "examples/distributed_checkpoint.py", cells, str(steps)]
        return [line for line in run_together(command, 2).splitlines() if line.startswith("step")]

    unbroken = train(8)
    Path("checkpoint.pt").unlink()
    assert len(unbroken) == 8 and train(4) + train(8) == unbroken


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")
def test_the_benchmark_runs_and_reports_missing_peers(shared, tmp_path):
    def benchmark(module, *arguments):
        command = [sys.executable, "-m", module, "--data", shared, "--work", tmp_path, "--scale", "0.004", *arguments]
        return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout

    quick = ["--repeats", "1", "--seconds", "0"]
    lines = benchmark("benchmarks", *quick, "--only", "chunkstore,alone,numpy,sequential").splitlines()[4:]
    firsts = [line for line in lines if not line.startswith("|  |")]
    assert len(firsts) > 20 and all("| chunkstore HDF5 |" in line for line in firsts)
    if not importlib.util.find_spec("ffcv"):
        assert "| FFCV |  | missing" in benchmark("benchmarks", *quick, "--only", "Zarr,h5py,FFCV", "mnist")
    assert "First batch" in benchmark("benchmarks.scaling")
    assert "Exporting" in benchmark("benchmarks.stores")
