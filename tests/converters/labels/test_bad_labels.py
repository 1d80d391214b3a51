"""A fault in one sample's labels stops a conversion, or with --skip-bad costs that sample alone."""

import json

import pytest
from samples import column, image_numbers, save_images

from chunkstore import ChunkstoreError
from converters import convert

A, C = '{"file": "a.png", "n": 1}', '{"file": "c.png", "n": 3}'


def coco(*, image=(), annotation=()):
    """The changes are to b.png, and to the second of its annotations."""
    images = [{"id": n, "file_name": f"{name}.png"} for n, name in enumerate("abc")]
    annotations = [
        {"id": n, "image_id": key, "category_id": 1, "bbox": [0, 0, 1, 1]} for n, key in enumerate([0, 1, 1])
    ]
    images[1].update(image)
    annotations[2].update(annotation)
    categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"coco.json": coco(annotation={"bbox": [1, 2]})}, {}, "its bbox"),
        ({"coco.json": coco(annotation={"bbox": [1, 2, None, 1]})}, {}, "its bbox"),
        ({"coco.json": coco(annotation={"category_id": 9})}, {}, "its category id, 9"),
        ({"coco.json": coco(annotation={"category_id": 2})}, {"classes": ["cat"]}, "class 'dog'"),
        ({"coco.json": coco(image={"width": 600.0})}, {}, "600"),
        ({"l.json": f'[{A}, "b.png", {C}]'}, {}, "not a record"),
        ({"l.json": f'{{"rows": [{A}, "b.png", {C}]}}'}, {}, "not a record"),
        ({"l.jsonl": f'{A}\n{{"file": "b.png", "n": \n{C}'}, {}, "line 2"),
        ({"l.jsonl": f'{A}\n{{"file": "b.png", "n": 1, "n": 2}}\n{C}'}, {}, "'n' twice"),
        ({"l.csv": "file,n\na.png,1\nb.png,2,5\nc.png,3"}, {}, "3 cells"),
        ({"l.csv": "file,n\na.png,1\nb.png,2\nb.png,2,5\nc.png,3"}, {"group_rows": True}, "3 cells"),
        ({"l.csv": "file,n\na.png,1\nb.png,2\nb.png,5\nc.png,3"}, {}, "both name"),
        ({"l.csv": "file,n\na.png,1\nb.png,2\n./b.png,5\nc.png,3"}, {}, "both 'b.png' and"),
        ({"l.csv": "file,n\na.png,1\nb.png,many\nc.png,3"}, {"dtype": "n=int64"}, "it holds 'many'"),
        ({"l.csv": "file,n\na.png,1\nb.png,300\nc.png,3"}, {"dtype": "n=uint8", "shuffle": 3}, "does not fit"),
        ({"l.csv": "file,label\na.png,x\nb.png,z\nc.png,y"}, {"classes": ["x", "y"], "shuffle": 1}, "class 'z'"),
        ({"l.csv": "file,t\na.png,0 1\nb.png,1 7\nc.png,1"}, {"classes": ["x", "y"], "multi_label": "t"}, "class 7"),
        ({"a.json": "1", "b.json": "{oops", "c.json": "3"}, {}, "not valid JSON"),
        ({"l/a.json": "1", "l/b.json": "{oops", "l/c.json": "3"}, {"labels": "l"}, "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_sample_with_a_bad_label_is_left_out_and_recorded(source, store_path, cli, caplog, files, options, message):
    save_images(source, ["a.png", "b.png", "c.png"])
    for name, text in files.items():
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(text)
    with pytest.raises(ChunkstoreError, match=message):
        convert(source, store_path, **options)
    convert(source, store_path, skip_bad=True, **options)
    assert sorted(zip(column(store_path, "path"), image_numbers(store_path), strict=True)) == [
        ("a.png", 0),
        ("c.png", 2),
    ]
    (skipped,) = json.loads(cli("inspect", store_path, "--json").out)["skipped"]
    assert skipped["path"] == "b.png" and message in skipped["reason"] and "no label" not in caplog.text


def test_a_fault_of_the_whole_column_is_not_skipped(source, store_path):
    save_images(source, ["a.png", "b.png"])
    (source / "labels.csv").write_text("file,n\na.png,x\nb.png,y")
    with pytest.raises(ChunkstoreError, match=r"'n' cannot be stored as int64: it holds 'x'$"):
        convert(source, store_path, dtype="n=int64", skip_bad=True)
