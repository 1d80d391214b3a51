"""The examples, and the benchmark's harness, run."""

import importlib.util
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from launching import fork_together, run_together
from samples import read_all

ROOT = Path(__file__).parents[1]
ONCE = ["--repeats", "1", "--seconds", "0"]


@pytest.fixture
def run(capfd, monkeypatch):
    """Runs an example in forks of this process, and gives what they printed."""

    def run(example, *arguments, ranks=0):
        monkeypatch.setattr(sys, "argv", [example, *map(str, arguments)])
        capfd.readouterr()
        fork_together(lambda: runpy.run_path(str(ROOT / "examples" / example), run_name="__main__"), ranks)
        return capfd.readouterr().out

    return run


@pytest.fixture(scope="module")
def torch():
    torch = pytest.importorskip("torch")
    torch.optim.SGD([torch.zeros(1)])  # The first optimizer imports torch's compiler, which each fork then has.
    return torch


def run_alone(example, *arguments, needs):
    """In a new interpreter, since the native libraries of frameworks can clash."""
    if not importlib.util.find_spec(needs):
        pytest.skip(f"{needs} is not installed")
    return run_together([sys.executable, ROOT / "examples" / example, *arguments])


def test_the_demo_streams_uint16(run, cells):
    assert run("stream.py", cells).count("images (8, 64, 64) uint16") == 3


@pytest.mark.slow
def test_a_few_batches_of_mnist_teach_a_model(run, torch, shared, cells):
    output = run("mnist_torch.py", shared / "mnist", "40")
    assert "(128, 1, 28, 28)" in output and float(output.split()[-1]) > 0.8


def test_microscopy_crops(run, shared, cells):
    assert run("microscopy_crops.py", shared / "cells").count("(2, 3, 256, 256) uint16 (2, 256, 256)") == 2


def test_patches_of_a_scan_teach_a_model_that_predicts_all_of_it(run, torch, shared, cells):
    nibabel, scans = pytest.importorskip("nibabel"), shared / "volumes/nifti/totalsegmentator"
    for link, name in (("imagesTr/ct_0000", "ct_sm"), ("labelsTr/ct", "seg")):
        Path("organs", link).parent.mkdir(parents=True)
        Path(f"organs/{link}.nii.gz").symlink_to(scans / f"example_{name}.nii.gz")
    run("volume_patches.py", "organs")
    predicted, truth = nibabel.load("ct.nii.gz"), nibabel.load(scans / "example_seg.nii.gz")
    assert (predicted.affine == truth.affine).all() and (predicted.get_fdata() == (truth.get_fdata() > 0)).mean() > 0.75


def test_coco_boxes(run, shared, cells):
    output = run("coco_boxes.py", shared / "coco")
    assert output.count("(8, 320, 320, 3)") == 3 and "person" in output


def test_yolo_letterbox(run, shared, cells):
    output = run("yolo_letterbox.py", shared / "layouts/yolo/road-signs/data.yaml")
    assert output.count("(3, 416, 416, 3)") == 2 and "Speedlimit_50" in output


def test_tensorflow_fits_a_model_on_uint16(cells):
    output = run_alone("tensorflow_uint16.py", cells, needs="tensorflow")
    assert "dtype=tf.uint16" in output and output.count("3/3 -") == 3


def test_paddle_trains_on_the_true_values(cells):
    brightest = max(sample["image"].max() for sample in read_all(cells))
    assert f"brightest {brightest}" in run_alone("paddle_static.py", cells, needs="paddle")


def test_lightning_trains_and_resumes(cells):
    assert run_alone("lightning_fit.py", cells, needs="lightning").splitlines()[-1] == "epoch 4, step 12"


def test_transformers_trains_and_evaluates_each_sample_once(cells):
    assert "6 predictions for 6 samples" in run_alone("transformers_trainer.py", cells, needs="transformers")


def test_distributed_training_resumes_to_the_same_losses(run, torch, cells):
    def train(steps):
        lines = run("distributed_checkpoint.py", cells, steps, ranks=2).splitlines()
        return [line for line in lines if line.startswith("step")]

    unbroken = train(8)
    Path("checkpoint.pt").unlink()
    assert len(unbroken) == 8 and train(4) + train(8) == unbroken


@pytest.fixture
def benchmark(shared, tmp_path):
    if sys.platform != "linux":
        pytest.skip("the benchmark needs Linux")

    def benchmark(module, *arguments):
        command = [sys.executable, "-m", module, "--data", shared, "--work", tmp_path, "--scale", "0.004", *arguments]
        return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout

    return benchmark


@pytest.mark.slow
def test_the_benchmark_runs_and_reports_missing_peers(benchmark):
    table = benchmark("benchmarks", *ONCE, "--only", "chunkstore HDF5,numpy,sequential,FFCV", "mnist", "cold", "remote")
    assert table.count("| chunkstore HDF5 |") == 3 and table.count("× |") == 2
    assert importlib.util.find_spec("ffcv") or "| FFCV |  | missing" in table


def test_every_row_of_the_benchmark_runs(benchmark, exhaustive):
    if not exhaustive:
        pytest.skip("it takes minutes; pass --exhaustive")
    lines = benchmark("benchmarks", *ONCE, "--only", "chunkstore,alone,numpy,sequential").splitlines()[4:]
    firsts = [line for line in lines if not line.startswith("|  |")]
    assert len(firsts) > 20 and all("| chunkstore HDF5 |" in line for line in firsts)
    assert "| h5py + DataLoader |" in benchmark("benchmarks", *ONCE, "--only", "Zarr,h5py", "mnist")
    assert "First batch" in benchmark("benchmarks.scaling")
    assert "Exporting" in benchmark("benchmarks.stores")
