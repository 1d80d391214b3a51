"""A label lands on the image that it names, or the user is told of the doubt."""

import json

import pytest
from samples import column, image_numbers, save_images, save_json

import chunkstore
from chunkstore import ChunkstoreError
from converters import convert

NUMBERED = ["0.png", "1.png", "2.png", "3.png"]


@pytest.mark.parametrize(
    ("key", "last"), [("image_id", "7"), ("ImageId", "7.0"), ("img", "1"), ("file", "7.0"), ("left image", "7")]
)
def test_a_row_number_does_not_outvote_a_key_that_says_it_names_an_image(source, tmp_path, key, last):
    save_images(source, NUMBERED)
    point = ".0" * ("." in last)
    (source / "labels.csv").write_text(f"id,{key}\n0,2{point}\n1,0{point}\n2,1{point}\n3,{last}\n")
    path = tmp_path / "store.h5"
    with pytest.raises(ChunkstoreError, match=f"'id' and '{key}' name different images.*--path-key"):
        convert(source, path)
    convert(source, path, path_key=key, skip_bad=True, group_rows=True)
    assert image_numbers(path) == [2, 0, 1] and column(path, "id")[:2] == [[0], [1]]
    convert(source, path, path_key="id", overwrite=True)
    assert image_numbers(path) == [0, 1, 2, 3]


@pytest.mark.parametrize("labels", [[1, 1, 0, 0], [3, 2, 1, 0]])
def test_a_class_number_is_not_taken_for_an_image(source, store_path, labels_in, labels, caplog):
    save_images(source, NUMBERED)
    (source / "labels.csv").write_text("id,label\n" + "".join(f"{n},{each}\n" for n, each in enumerate(labels)))
    assert labels_in() == {"label": labels, "path": NUMBERED} and not caplog.messages
    (source / "labels.csv").write_text("id,label\n0,2\n8,1\n9,0\n")
    with pytest.raises(ChunkstoreError, match="no image '8'"):
        convert(source, store_path, overwrite=True)


@pytest.mark.parametrize(
    ("name", "text", "key", "expected"),
    [
        ("labels.csv", "id,file\n0,x.jpg\n1,y.jpg", "id", [0, 1]),
        ("labels.csv", "id,age\n1,0\n2,1\n7,2", "age", [0, 1, 2]),
        ("labels.json", '{"0": {"image_id": 1}, "01": {"image_id": 2}}', "image_id", [1, 2]),
    ],
)
def test_a_match_that_may_be_by_chance_needs_a_choice(source, tmp_path, name, text, key, expected):
    save_images(source, [*NUMBERED, "01.png"])
    (source / name).write_text(text)
    with pytest.raises(ChunkstoreError, match="--path-key"):
        convert(source, tmp_path / "store.h5")
    convert(source, tmp_path / "store.h5", path_key=key)
    assert image_numbers(tmp_path / "store.h5") == expected


def test_whole_file_names_win_over_numbers_with_a_note(source, tmp_path, caplog):
    save_images(source, NUMBERED)
    (source / "labels.csv").write_text("name,image_id\n0.png,1\n1.png,2")
    convert(source, tmp_path / "store.h5")
    assert image_numbers(tmp_path / "store.h5") == [0, 1] and "the images, and not 'image_id'" in caplog.text


@pytest.mark.parametrize("index", ["", "Unnamed: 0"])
@pytest.mark.parametrize("more", ["", ",n"])
def test_the_index_of_pandas_gives_way(source, labels_in, index, more, caplog):
    save_images(source, NUMBERED[:3])
    rows = "".join(f"{n},{image}{more and f',{n + 10}'}\n" for n, image in enumerate([2, 0, 1]))
    (source / "labels.csv").write_text(f"{index},image_id{more}\n{rows}")
    assert labels_in() == {"path": ["2.png", "0.png", "1.png"]} | ({"n": [10, 11, 12]} if more else {})
    assert len(caplog.messages) == 1 and "left out pandas' index" in caplog.text


def test_an_index_stays_a_label_where_it_raises_no_doubt(source, labels_in, caplog):
    save_images(source, NUMBERED[:2])
    (source / "labels.csv").write_text(",file\n0,1.png\n1,0.png\n")
    assert labels_in() == {"column 1": [0, 1], "path": ["1.png", "0.png"]} and not caplog.messages


def test_the_index_of_pandas_may_hold_the_names(source, labels_in):
    save_images(source, ["a.png", "b.png"])
    (source / "labels.csv").write_text(",n\nb.png,5\na.png,6\n")
    assert labels_in() == {"n": [5, 6], "path": ["b.png", "a.png"]}


def frames(key, first, second):
    """What `DataFrame.to_json` writes in each orientation, and `to_dict("list")`."""
    rows = [{key: first, "label": "dog"}, {key: second, "label": "cat"}]
    values = [[first, "dog"], [second, "cat"]]
    fields = [{"name": name, "type": "string"} for name in ("index", key, "label")]
    return {
        "columns": {key: {"0": first, "1": second}, "label": {"0": "dog", "1": "cat"}},
        "index": {"0": rows[0], "1": rows[1]},
        "split": {"columns": [key, "label"], "index": [0, 1], "data": values},
        "split without index": {"columns": [key, "label"], "data": values},
        "values": values,
        "table": {
            "schema": {"fields": fields, "primaryKey": ["index"], "pandas_version": "1.4.0"},
            "data": [{"index": n, **row} for n, row in enumerate(rows)],
        },
        "lists": {key: [first, second], "label": ["dog", "cat"]},
    }


@pytest.mark.parametrize("orient", frames("", "", ""))
@pytest.mark.parametrize(
    ("files", "given"),
    [
        (["a.png", "b.png"], ("file", "b.png", "a.png")),
        (["0.png", "1.png"], ("file", "1.png", "0.png")),
        (["0.png", "1.png"], ("image_id", 1, 0)),
    ],
)
def test_a_frame_in_any_orientation_gives_its_records(source, labels_in, orient, files, given, caplog):
    save_images(source, files)
    save_json(source / "labels.json", frames(*given)[orient])
    assert labels_in() == {"label": [1, 0], "path": files[::-1]} and not caplog.messages


@pytest.mark.parametrize(
    "document",
    [
        {"n": {"b.png": 5, "a.png": 6}, "m": {"b.png": 7, "a.png": 8}},
        {"columns": ["n", "m"], "index": ["b.png", "a.png"], "data": [[5, 7], [6, 8]]},
        {"file": {"x": "b.png", "y": "a.png"}, "n": {"x": 5, "y": 6}, "m": {"x": 7, "y": 8}},
    ],
)
def test_a_frame_may_have_text_for_its_index(source, labels_in, document):
    save_images(source, ["a.png", "b.png"])
    save_json(source / "labels.json", document)
    assert labels_in() == {"n": [5, 6], "m": [7, 8], "path": ["b.png", "a.png"]}


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("a.png 1\nmy dog 2.png 0\n", [1, 0]),
        ('\ufeffa.png\t1 \r\n\r\n"my dog 2.png"   0\r\n', [1, 0]),
        ("a 1\nmy dog 2 0", [1, 0]),
        ("file label\na.png 1\nmy dog 2.png 0", [1, 0]),
        ("file\tlabel\na.png\t1\nmy dog 2.png\t0", [1, 0]),
        ("a.png tabby cat\nmy dog 2.png golden retriever", [1, 0]),
        ("a.png 1 0 1\nmy dog 2.png 0 0 1", [[1, 0, 1], [0, 0, 1]]),
    ],
)
def test_a_text_file_gives_a_name_and_a_label_on_each_line(source, labels_in, text, labels, caplog):
    save_images(source, ["a.png", "my dog 2.png"])
    (source / "train.txt").write_bytes(text.encode())
    assert labels_in(labels="train.txt") == {"label": labels, "path": ["a.png", "my dog 2.png"]} and not caplog.messages


def test_a_line_whose_image_is_missing_is_named(source, store_path):
    save_images(source, ["a.png"])
    (source / "train.txt").write_text("gone away.png 3\na.png 1")
    with pytest.raises(ChunkstoreError, match=r"line 1: there is no image 'gone away\.png'.*--skip-bad"):
        convert(source, store_path, labels="train.txt")
    convert(source, store_path, labels="train.txt", skip_bad=True)
    assert column(store_path, "label") == [1]


@pytest.mark.parametrize(
    ("address", "file"),
    [
        ("/data/upload/1/1a2b3c4d-a%20b.png", "a b.png"),
        ("/data/upload/1/1a2b3c4d-a_b.png", "a b.png"),
        ("/data/upload/1/1a2b3c4d-a%20b.png", "1a2b3c4d-a b.png"),
        ("http://localhost:8080/data/upload/1/1a2b3c4d-caf%C3%A9.png", "pets/café.png"),
        ("/data/local-files/?d=pets/a%20b.png", "a b.png"),
        ("/data/local-files/?d=pets%5Ca%2Bb.png", "pets/a+b.png"),
        ("/data/local-files/?d=a.png", "a.png"),
        ("https://example.com/pets/a%20b.png?signature=x/y", "pets/a b.png"),
        ("a\u00a0b.png", "a b.png"),
    ],
)
def test_an_address_names_its_file(source, labels_in, address, file):
    save_images(source, [file, "1.png"])
    save_json(source / "export.json", [{"id": 1, "data": {"image": address}}])
    assert labels_in() == {"id": [1], "path": [file]}


@pytest.mark.parametrize(
    ("files", "addresses", "message"),
    [
        (["a.png"], ["/data/upload/1/1a2b3c4d-a.png", "/data/upload/1/ffffffff-a.png"], "both .* match"),
        (["x/a b.png", "y/a b.png"], ["/data/upload/1/1a2b3c4d-a%20b.png"], "could be"),
        (["a b.png", "a_b.png"], ["/data/upload/1/1a2b3c4d-a_b.png"], "could be"),
        (["a.png", "b.png"], ["b.png", "20240131-a.png"], "no image"),
    ],
)
def test_addresses_that_clash_are_refused(source, tmp_path, files, addresses, message):
    save_images(source, files)
    save_json(source / "export.json", [{"image": each} for each in addresses])
    with pytest.raises(ChunkstoreError, match=message):
        convert(source, tmp_path / "store.h5")


def test_an_address_beside_a_plain_name_stays_a_label(source, labels_in):
    save_images(source, ["a.png"])
    save_json(source / "labels.json", [{"url": "https://example.com/a.png?size=2", "id": "a"}])
    assert list(labels_in()) == ["url", "path"]


@pytest.mark.parametrize(
    ("options", "suffix"), [({}, ""), ({"group_rows": True}, ".png"), ({"keep_encoded": True}, "")]
)
def test_a_column_of_mask_files_is_pointed_out_and_then_read(source, store_path, caplog, options, suffix):
    save_images(source, ["images/a.png", "images/b.png", "masks/x.png", "masks/y.png"])
    (source / "labels.csv").write_text(f"seg,image,n\nmasks/y.png,images/a{suffix},5\nx.png,images/b{suffix},6\n")
    convert(source, store_path, **options)
    assert image_numbers(store_path) == [0, 1] and len(caplog.messages) == 1 and "--mask mask=KEY" in caplog.text
    caplog.clear()
    convert(source, store_path, mask="mask=seg", overwrite=True, **options)
    fields = chunkstore.open(store_path).fields
    assert list(fields) == ["image", "mask", "n", "path"] and fields["mask"].role == "mask" and not caplog.messages
    assert [mask[0][0] for mask in column(store_path, "mask")] == [3, 2]


def test_a_mask_may_have_its_images_name_and_any_key(source, store_path):
    save_images(source, ["images/a.png", "labels/a.png"])
    save_json(source / "data.json", [{"image": "images/a.png", "label": "labels/a.png"}])
    with pytest.raises(ChunkstoreError, match="--mask mask=KEY"):
        convert(source, store_path)
    convert(source, store_path, mask="mask=label")
    assert column(store_path, "mask")[0][0][0] == 1
    save_json(source / "data.json", [{"image": "a.png", "label": "a.png"}])
    convert(source, store_path, image="photo=images/{name}.png", mask="mask=label", overwrite=True)
    assert [column(store_path, name)[0][0][0] for name in ("photo", "mask")] == [0, 1]
    with pytest.raises(ChunkstoreError, match="no key 'seg' for --mask; it has 'label'"):
        convert(source, store_path, image="photo=images/{name}.png", mask="mask=seg", overwrite=True)


@pytest.mark.parametrize(("cell", "message"), [("", "names no mask"), ("masks/b.png", "no mask 'masks/b.png'")])
def test_an_image_is_never_its_own_mask(source, store_path, cli, cell, message):
    save_images(source, ["a.png", "b.png", "masks/a.png"])
    (source / "labels.csv").write_text(f"file,mask\na.png,masks/a.png\nb.png,{cell}")
    result = cli("convert", source, store_path, "--mask", "mask=mask")
    assert result.status == 1 and message in result.err and "--skip-bad" in result.err
    assert cli("convert", source, store_path, "--mask", "mask=mask", "--skip-bad").status == 0
    assert [each["path"] for each in json.loads(cli("inspect", store_path, "--json").out)["skipped"]] == ["b.png"]
    assert column(store_path, "mask")[0][0][0] == 2


def test_each_split_has_its_own_masks_and_faults(source, store_path):
    save_images(source, [f"{split}/{name}.png" for split in ("train", "val") for name in ("a", "b", "masks/b")])
    for split in ("train", "val"):
        (source / split / "labels.csv").write_text("file,mask\na.png,\nb.png,masks/b.png")
    convert(source, store_path, mask="mask=mask", skip_bad=True)
    assert column(store_path, "split") == ["train", "val"] and image_numbers(store_path) == [1, 4]
    assert [mask[0][0] for mask in column(store_path, "mask")] == [2, 5]


def test_an_empty_folder_is_a_class(source, store_path, caplog):
    save_images(source, ["a/0.png", "c/0.png"])
    (source / "b").mkdir()
    (source / ".git").mkdir()
    convert(source, store_path)
    assert column(store_path, "label") == [0, 2] and not caplog.messages
