"""`Loader.preview` and `Loader.profile`, and a dataset in a notebook."""

import base64
import io
import re
import time

import h5py
import numpy as np
import pytest
from PIL import Image, ImageDraw
from samples import ids_of, numbered, write

import chunkstore
from chunkstore import DataError, Field, Loader, UsageError
from chunkstore.transforms import (
    Cast,
    CenterCrop,
    ChannelsFirst,
    ConvertBoxes,
    MixUp,
    Normalize,
    RandomCrop,
    Resize,
    Views,
)

PHOTOS = np.random.default_rng(0).integers(40, 200, (6, 16, 16, 3), np.uint8)
NORMALIZE = Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 1 / 255)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    fields = {"image": Field("uint8", (16, 16, 3)), "label": Field("int64", classes=["cat", "dog"])}
    samples = [{"image": image, "label": number % 2} for number, image in enumerate(PHOTOS)]
    return write(tmp_path_factory.mktemp("preview") / "photos.h5", samples, fields)


@pytest.fixture
def captions(monkeypatch):
    drawn, text = [], ImageDraw.ImageDraw.text
    monkeypatch.setattr(
        ImageDraw.ImageDraw, "text", lambda self, *given, **named: (drawn.append(given[1]), text(self, *given, **named))
    )
    return drawn


def cells(sheet, side):
    """Row by row, with one value for each of the `side` by `side` pixels that they show."""
    pixels, step = np.asarray(sheet), 256 // side
    corners = [(top, left) for top in range(6, sheet.height - 6, 307) for left in range(6, sheet.width - 6, 262)]
    return [pixels[top + step // 2 : top + 256 : step, left + step // 2 : left + 256 : step] for top, left in corners]


@pytest.mark.parametrize(
    "last", [[], [NORMALIZE, ChannelsFirst()], [Views(1, [NORMALIZE]), Cast({"image": "float16"})]]
)
def test_a_preview_shows_the_coming_samples_as_they_were_before_normalize(photos, captions, last):
    sheet = Loader(photos, 4, True, seed=3, transforms=[RandomCrop(8), *last], collate_fn=len).preview(5)
    batches = list(Loader(photos, 5, True, seed=3, transforms=[RandomCrop(8)]))
    np.testing.assert_array_equal(cells(sheet, 8), batches[0]["image"])
    assert captions[1::2] == [f"label: {('cat', 'dog')[each]}" for each in batches[0]["label"]]


def test_a_functions_bfloat16_tensors_are_shown(photos):
    torch = pytest.importorskip("torch")

    def show(dtype):
        return Loader(photos, transforms=[lambda sample, rng: {"image": torch.tensor(sample["image"], dtype=dtype)}])

    np.testing.assert_array_equal(show(torch.bfloat16).preview(2), show(torch.float32).preview(2))


def test_each_view_gets_a_cell(photos):
    loader = Loader(photos, 2, seed=0, transforms=[Views(3, [RandomCrop(4)])])
    np.testing.assert_array_equal(cells(loader.preview(2), 4), next(iter(loader))["image"].reshape(6, 4, 4, 3))


@pytest.mark.parametrize("last", [[], [ConvertBoxes("xyxy")], [ConvertBoxes("cxcywh", normalize=True)]])
def test_boxes_and_masks_are_drawn_where_the_transforms_put_them(tmp_path, last):
    mask = np.zeros((64, 64), np.uint8)
    mask[36:44, 20:28] = 1
    path = write(
        tmp_path / "store.h5", [{"image": np.zeros((64, 64), np.uint16), "mask": mask, "boxes": [[24.0, 20, 16, 8]]}]
    )
    cell = np.asarray(Loader(path, transforms=[CenterCrop(32), *last]).preview())[6:262, 6:262].any(axis=2)
    assert np.flatnonzero(cell[64]).tolist() == [64, 192] and np.flatnonzero(cell[:, 128]).tolist() == [32, 96]
    assert np.flatnonzero(cell[200]).tolist() == list(range(32, 96))


def test_named_views_get_a_cell_each(photos, captions):
    loader = Loader(photos, 2, seed=0, transforms=[Views({"large": [RandomCrop(8)], "small": [RandomCrop(4)] * 2})])
    sheet, batch = loader.preview(2), next(iter(loader))
    np.testing.assert_array_equal(cells(sheet, 8)[::3], batch["image.large"][:, 0])
    np.testing.assert_array_equal(cells(sheet, 4)[4:], batch["image.small"][1])
    assert captions[-1] == "#1  image.small  view 1"


def test_mixed_samples_are_shown_with_the_share_of_each_class(photos, captions):
    loader = Loader(photos, 2, seed=0, transforms=[NORMALIZE, MixUp()])
    sheet, (cat, dog) = loader.preview(1), next(iter(loader))["label"][0]
    np.testing.assert_allclose(cells(sheet, 16)[0], cat * PHOTOS[0] + dog * PHOTOS[1], atol=0.51)
    assert f"cat {cat:.2f}" in captions[1] and f"dog {dog:.2f}" in captions[1]


def test_deep_images_share_one_stretch(tmp_path):
    path = write(
        tmp_path / "store.h5", {"image": np.uint16([1000, 2000, 3000])[:, None, None].repeat(4, 1).repeat(4, 2)}
    )
    assert [cell.max() for cell in cells(Loader(path, transforms=[Resize(2)]).preview(), 2)] == [0, 127, 255]


@pytest.mark.parametrize("look", [Loader.preview, Loader.profile])
@pytest.mark.parametrize("options", [{"shuffle": True}, {"sampler": [5, 1, 3, 2]}])
def test_looking_moves_nothing(tmp_path, look, options):
    path = numbered(tmp_path / "store.h5", 12)
    seeded, loader = Loader(path, 2, seed=0, **options), Loader(path, 2, **options)
    look(loader)
    batches = iter(loader)
    first = next(batches)
    state = "shuffle" in options and loader.state_dict()
    look(loader)
    assert state == ("shuffle" in options and loader.state_dict())
    assert ids_of([first, *batches]) == ids_of(seeded)
    assert ids_of(Loader(path, 2, **options)) == ids_of(seeded)  # Its epoch follows the only one that has run.


def test_what_cannot_be_shown_is_refused(photos):
    with pytest.raises(DataError, match="no image to show; the fields are 'label'"):
        Loader(photos, fields=["label"]).preview()
    for look in (Loader.preview, Loader.profile):
        with pytest.raises(UsageError, match="at least 1"):
            look(Loader(photos), 0)
        with pytest.raises(UsageError, match="use them up"):
            look(Loader(photos, sampler=iter([0, 1])))
        with pytest.raises(DataError, match="no batches: there are no samples"):
            look(Loader(chunkstore.open(photos).subset([])))
        with pytest.raises(DataError, match="drop_last leaves out all"):
            look(Loader(photos, 7, drop_last=True))
        with pytest.raises(ZeroDivisionError, match="<lambda> failed on sample 0"):
            look(Loader(photos, transforms=[lambda sample, rng: 1 / 0]))


SKIPPED = {"perf_counter": 0, "thread_time": 0}  # Seconds.


@pytest.fixture
def clocks(monkeypatch):
    """Clocks that a stage can put forward, by more than any pause of a busy machine."""
    for name in SKIPPED:
        real = getattr(time, name)
        monkeypatch.setattr(time, name, lambda name=name, real=real: real() + SKIPPED[name])


def waiting(sample=None, rng=None):
    SKIPPED["perf_counter"] += 5
    return sample


def in_python(sample, rng):
    SKIPPED["thread_time"] += 5
    return waiting(sample)


@pytest.mark.parametrize(
    ("function", "options", "advice"),
    [
        (in_python, {"num_workers": 0}, "holds the GIL.*processes=True"),
        (in_python, {"num_workers": 2, "processes": True}, "several cores already"),
        (waiting, {"num_workers": 2}, "waits, so try more num_workers"),
    ],
)
def test_a_profile_names_the_slow_stage_and_what_to_try(photos, clocks, capsys, function, options, advice):
    stages = Loader(photos, 3, transforms=[RandomCrop(8), function], **options).profile(4)
    assert list(stages) == ["read", "built-in transforms", function.__name__, "collate", "convert"]
    assert stages[function.__name__] >= 15_000 and all(each > 0 for each in stages.values())
    assert re.search(f"limits the rate is {function.__name__}.\n.*{advice}", capsys.readouterr().out)


def test_a_function_within_named_views_is_not_taken_for_a_built_in(photos, clocks, capsys):
    stages = Loader(photos, 3, transforms=[Views({"own": [in_python]})], num_workers=0).profile(2)
    assert stages["Views"] >= 15_000 and "processes=True" in capsys.readouterr().out


def test_a_profile_gives_fetching_to_the_read_though_a_transform_asks_for_it(photos, clocks, monkeypatch):
    source = type(chunkstore.open(photos)._view.read(np.arange(1), lazy=True)["image"].sources[0])
    fetch = source.fetch
    monkeypatch.setattr(source, "fetch", lambda *given: (waiting(), fetch(*given))[1])
    stages = Loader(photos, 6, transforms=[RandomCrop(8)], collate_fn=len, num_workers=0).profile(2)
    assert stages["read"] >= 5000 > stages["built-in transforms"] and "collate_fn" in stages


def test_a_notebook_shows_images_and_says_why_it_cannot(photos):
    dataset = chunkstore.open(photos)
    for shown, expected in (
        (dataset, PHOTOS),
        (dataset.with_transforms([CenterCrop(8), NORMALIZE]), PHOTOS[:, 4:12, 4:12]),
    ):
        data = re.search(r'<img [^>]*base64,([^"]*)"', shown._repr_html_())[1]
        np.testing.assert_array_equal(cells(Image.open(io.BytesIO(base64.b64decode(data))), len(expected[0])), expected)
    assert "<img" not in chunkstore.open(photos, fields=["label"])._repr_html_()
    dataset.close()
    assert "is closed" in dataset._repr_html_()


def test_a_notebook_shows_the_images_of_another_tools_store(tmp_path):
    with h5py.File(tmp_path / "store.h5", "w") as file:
        file["x"], file["y"] = PHOTOS, np.arange(6)
    data = re.search(r'<img [^>]*base64,([^"]*)"', chunkstore.open(tmp_path / "store.h5")._repr_html_())[1]
    np.testing.assert_array_equal(cells(Image.open(io.BytesIO(base64.b64decode(data))), 16), PHOTOS)
