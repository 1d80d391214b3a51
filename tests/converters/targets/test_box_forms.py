"""Boxes given as corners, centres, columns or fractions are stored as x, y, width, height in pixels."""

import numpy as np
import pytest
from samples import column, read_all, save_json, save_png, write

import chunkstore
from chunkstore import DataError, UsageError
from converters import convert


@pytest.fixture
def table(source):
    """Writes the labels of one image, 20 high and 40 wide."""
    save_png(source / "a.png", np.zeros((20, 40), np.uint8))

    def save(labels):
        if isinstance(labels, str):
            (source / "labels.csv").write_text(labels)
        else:
            save_json(source / "labels.json", [{"file": "a.png", **labels}])
        return source

    return save


@pytest.mark.parametrize(
    "names", ["xmin,xmax,ymin,ymax", "X_Min,X_Max,Y_Min,Y_Max", "box_xmin,box_xmax,box_ymin,box_ymax"]
)
def test_corner_columns_become_boxes(table, store_path, names):
    source = table(f"file,width,height,{names}\na.png,40,20,4,24,2,10\na.png,40,20,30,40,0,20\n")
    convert(source, store_path, group_rows=True, resize=(10, 10))
    (sample,) = read_all(store_path)
    assert sample["boxes"].tolist() == [[1, 1, 5, 4], [7.5, 0, 2.5, 10]] and sample["width"].tolist() == [40, 40]
    assert sample.keys() == {"image", "boxes", "width", "height", "original_size", "path"}


def test_corner_columns_may_be_blank_or_fractions(table, store_path):
    source = table("file,XMin,XMax,YMin,YMax\na.png,0.25,0.5,0,1\nb.png,,,,\n")
    save_png(source / "b.png", np.zeros((20, 40), np.uint8))
    for append in (False, True):
        convert(source, store_path, append=append)
    assert column(store_path, "boxes")[::2] == [[[10, 0, 10, 20]]] * 2
    assert list(column(store_path, "boxes.valid")) == [True, False] * 2


def test_corner_columns_on_a_map_are_refused_until_one_is_renamed(table, store_path):
    source = table("file,xmin,ymin,xmax,ymax\na.png,500000,4100000,500400,4100200\n")
    with pytest.raises(DataError, match="--rename one of them"):
        convert(source, store_path)
    convert(source, store_path, rename="xmin=west")
    assert list(column(store_path, "xmax")) == [500400]


def test_a_store_that_has_the_columns_takes_more_of_them(table, store_path):
    corners = {"xmin": 4, "ymin": 2, "xmax": 24, "ymax": 10}
    write(store_path, [{"image": np.zeros((20, 40), np.uint8), "path": "z.png", **corners}])
    convert(table(corners), store_path, append=True)
    assert list(column(store_path, "xmax")) == [24, 24]
    convert(store_path, small := store_path.with_name("small.h5"), resize=10)
    assert column(small, "boxes") == [[[2, 1, 10, 4]]] * 2


@pytest.mark.parametrize(
    ("labels", "option"),
    [
        ({"bbox": [[4, 2, 21, 8]]}, "bbox=xywh"),
        ({"bbox": [[4, 2, 25, 10]]}, "bbox=xyxy"),
        ({"bbox": [[14.5, 6, 21, 8]]}, "bbox=cxcywh"),
        ({"bbox": [[0.3625, 0.3, 0.525, 0.4]]}, "bbox=cxcywh"),
        ({"objects": {"bbox": [[4, 2, 25, 10]]}}, "objects.bbox=xyxy"),
        ('file,bbox\na.png,"4 2 25 10"\n', "bbox=xyxy"),
        ("file,x1,y1,x2,y2\na.png,4,2,25,10\n", "x1,y1,x2,y2=xyxy"),
    ],
)
def test_boxes_of_a_stated_form_are_stored_as_boxes(table, tmp_path, labels, option):
    with pytest.raises(DataError, match="--boxes"):
        convert(table(labels), tmp_path / "a.h5", resize=(40, 80))
    convert(table(labels), tmp_path / "a.h5", resize=(40, 80), boxes=option)
    convert(table(labels), tmp_path / "plain.h5")
    convert(tmp_path / "plain.h5", tmp_path / "b.h5", resize=(40, 80), boxes=option)
    for name in ("a.h5", "b.h5"):
        np.testing.assert_allclose(column(tmp_path / name, "boxes"), [[[8, 4, 42, 16]]])


@pytest.mark.parametrize("kind", ["records", "coco", "store"])
def test_boxes_that_hold_corners_are_refused_until_their_form_is_stated(table, source, tmp_path, store_path, kind):
    corners = [[20, 8, 38, 18], [22, 10, 30, 16], [2, 2, 6, 6]]
    table({"boxes": corners})
    if kind == "coco":
        objects = [{"image_id": 1, "bbox": box} for box in corners]
        save_json(source / "labels.json", {"images": [{"id": 1, "file_name": "a.png"}], "annotations": objects})
    if kind == "store":
        source = write(tmp_path / "own.h5", [{"image": np.zeros((20, 40), np.uint8), "boxes": np.array(corners)}])
    with pytest.raises(DataError, match="--boxes boxes=xyxy or --boxes boxes=xywh"):
        convert(source, store_path)
    for form, expected in (("xyxy", [[20, 8, 18, 10], [22, 10, 8, 6], [2, 2, 4, 4]]), ("xywh", corners)):
        convert(source, store_path, boxes=f"boxes={form}", overwrite=True)
        assert column(store_path, "boxes") == [expected]


def test_boxes_that_hold_fractions_are_refused_until_their_form_is_stated(table, store_path):
    source = table({"boxes": [[0.5, 0.5, 0.25, 0.5]]})
    with pytest.raises(DataError, match=r"fractions.*--boxes boxes="):
        convert(source, store_path)
    convert(source, store_path, boxes="boxes=cxcywh", dtype="boxes=float32")
    assert column(store_path, "boxes") == [[[15, 5, 10, 10]]]
    assert chunkstore.open(store_path).fields["boxes"].dtype == "float32"


@pytest.mark.parametrize("option", ["bbox=corners", "nothing=xyxy", "a,b=xyxy", "points=xyxy"])
def test_a_wrong_boxes_option_is_refused(table, tmp_path, option):
    with pytest.raises((UsageError, DataError), match="--boxes"):
        convert(table({"bbox": [1, 2, 3, 4], "points": [1, 2]}), tmp_path / "a.h5", boxes=option)
