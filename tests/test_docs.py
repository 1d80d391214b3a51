"""The code in the docs and docstrings runs."""

import contextlib
import doctest
import inspect
import pydoc
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from archives import lay_out_published
from samples import save_images, save_json

import chunkstore
import converters
from benchmarks.server import FileServer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PUBLIC_DATA = {"coco": "coco", "plate": "cells", "mnist": "mnist", "labelme": "labels/labelme", "via1": "labels/via1"}
PUBLIC_DATA |= {"road-signs": "layouts/yolo/road-signs", "bccd": "layouts/voc/bccd", "people": "layouts/coco-keypoints"}


def start_cluster():
    """A Dask cluster of threads, which starts much sooner than one of processes."""
    return pytest.importorskip("distributed").LocalCluster(
        n_workers=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def blocks_of(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def lay_out_sources(shared):
    save_images(
        Path("pets"),
        [f"{part}/{name}/{n}.png" for part in ("train", "val") for name in ("cat", "dog") for n in range(3)],
    )
    for name, path in PUBLIC_DATA.items():
        Path(name).symlink_to(shared / path)
    save_images(Path("ships"), ["0.png"])
    Path("ships/train.csv").write_text("ImageId,EncodedPixels,tags\n0.png,1 3 10 5,haze water\n")
    Path("screen.zarr").symlink_to(shared / "volumes/ome-zarr/ez_zarr/plate_ones_mip.zarr")
    Path("slides").symlink_to(shared / "volumes/pyramids/cmu-slide")
    Path("tooth.h5").symlink_to(next((shared / "hdf5/tomopy").glob("*.h5")))
    for folder in (Path("set1"), Path("set2")):
        folder.mkdir()
        shutil.copyfile(next((shared / "coco/images").iterdir()), folder / "0.jpg")
        save_json(folder / "data.json", [{"img_path": "0.jpg", "state": [0.0, 0.25, -0.5]}])


def lay_out_scans(volumes):
    for name in ("nibabel", "pydicom", "scipy"):
        pytest.importorskip(name)
    Path("ct").symlink_to(volumes / "dicom/totalsegmentator")
    Path("roots").symlink_to(volumes / "per-sample-h5/plant-seg")
    scans = {
        "ct_sm": ["organs/imagesTr/ct_0000"],
        "seg": ["organs/labelsTr/ct"],
        "mr_sm": ["organs/imagesTr/mr_0000", "brains/imagesTr/mr_1_0000", "brains/imagesTr/mr_1_0001"],
        "seg_mr": ["organs/labelsTr/mr", "brains/labelsTr/mr_1"],
    }
    for name, link in ((name, Path(f"{link}.nii.gz")) for name, links in scans.items() for link in links):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(volumes / f"nifti/totalsegmentator/example_{name}.nii.gz")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks_of(page)], ids=lambda page: str(page.relative_to(ROOT))
)
def test_every_block_of_a_page_runs(page, cells, cli, request):
    with contextlib.ExitStack() as stack:
        addresses, names = {}, {}
        if page.name == "scaling.md":
            addresses["https://data.example"] = stack.enter_context(FileServer(cells.parent).running()).url
            addresses["tcp://scheduler:8786"] = stack.enter_context(start_cluster()).scheduler_address
        elif page.name == "volumes.md":
            lay_out_scans(request.getfixturevalue("shared") / "volumes")
        elif page.name == "trainers.md":
            for name in ("lightning", "accelerate", "transformers", "keras"):
                pytest.importorskip(name)
        elif page.name == "published.md":
            lay_out_published(request.getfixturevalue("shared"))
        elif page.name not in ("README.md", "index.md", "loading.md", "transforms.md", "tutorial.md"):
            lay_out_sources(request.getfixturevalue("shared"))
        if page.name == "recipes.md":
            pytest.importorskip("torch")
            lay_out_scans(request.getfixturevalue("shared") / "volumes")
        if "import v2" in page.read_text("utf-8"):
            request.getfixturevalue("torchvision")
        for language, code in blocks_of(page):
            for written, local in addresses.items():
                code = code.replace(written, local)
            if language == "python":
                exec(code, names)
                continue
            for line in code.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line)
                result = cli(*arguments)
                assert (program, result.status) == ("chunkstore", 0), result.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


PUBLIC = [
    getattr(module, name) for module in (chunkstore, chunkstore.transforms, converters) for name in module.__all__
]


@pytest.mark.parametrize("value", list(filter(callable, PUBLIC)), ids=lambda value: value.__name__)
def test_every_public_name_has_an_example_that_runs(value, cells, request):
    if value.__name__ == "Torchvision":
        request.getfixturevalue("torchvision")
    names = {"chunkstore": chunkstore, "converters": converters, "np": np, "rng": np.random.default_rng(0)}
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(value, globs=names):
        runner.run(example)
    assert runner.tries and not runner.failures


def with_members(value):
    """A public name, and the methods and properties that its class defines."""
    members = vars(value).items() if inspect.isclass(value) else ()
    return [value] + [
        getattr(member, "fget", member)
        for name, member in members
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property))
    ]


CALLABLES = [each for value in filter(callable, PUBLIC) for each in with_members(value)]


@pytest.mark.parametrize("value", CALLABLES, ids=lambda value: value.__qualname__)
def test_help_explains_every_parameter(value):
    assert value.__doc__
    is_made_by_us = value is chunkstore.Dataset or (inspect.isclass(value) and issubclass(value, Exception))
    parameters = () if is_made_by_us else inspect.signature(value).parameters
    section = inspect.getdoc(value).partition("\nArgs:\n")[2].partition("\n\n")[0]
    explained = re.findall(r"^    (\w+): \S", section, re.M)
    assert explained == [name for name in parameters if name != "self" and not name.startswith("_")]


@pytest.mark.parametrize("value", PUBLIC, ids=lambda value: value.__name__)
def test_help_fits_a_terminal(value):
    lines = pydoc.render_doc(value, renderer=pydoc.plaintext).splitlines()[1:]
    pydocs_own = re.compile(r"[ |]*(class )?[\w.]+(\(.*\)( -> .*)?( from \S+)?| = .*)|.* inherited from \S+:|    /\S+")
    assert [line for line in lines if len(line) > 80 and not pydocs_own.fullmatch(line)] == []


def test_the_reference_has_every_public_name_and_no_other():
    listed = re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert Counter(map(pydoc.locate, listed)) == Counter(filter(callable, PUBLIC))
