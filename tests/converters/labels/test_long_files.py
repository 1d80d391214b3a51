"""Every form of label file gives the same labels when it is too long to be held whole, and takes little memory."""

import json
import tracemalloc

import pytest
from samples import save_images

from chunkstore import DataError, UsageError

FILES_PER_FOLDER = 100


def as_records(rows):
    return [{"file": name, "label": label} for name, label in rows]


FORMS = {
    "list.json": lambda rows: json.dumps(as_records(rows), indent=1),
    "map.json": lambda rows: json.dumps(dict(rows)),
    "lines.jsonl": lambda rows: "\n".join(map(json.dumps, as_records(rows))),
    "table.csv": lambda rows: "\n".join(map(",".join, [("file", "label"), *rows])),
    "list.txt": lambda rows: "\n".join(map(" ".join, rows)),
}
OTHER_FORMS = {
    "lines.json": FORMS["lines.jsonl"],
    "numbered.json": lambda rows: json.dumps(dict(enumerate(as_records(rows)))),
    "wrapped.json": lambda rows: json.dumps({"rows": as_records(rows)}),
    "values.json": json.dumps,
}


@pytest.fixture
def rows_of(source):
    """Links more folders to one of real files, and gives a name and a class for each image."""
    names = [f"{number}.png" for number in range(FILES_PER_FOLDER)]
    save_images(source / ".files", names[:1])
    for name in names[1:]:
        (source / ".files" / name).hardlink_to(source / ".files/0.png")

    def link(count):
        folders = [f"folder{number}" for number in range(count // FILES_PER_FOLDER)]
        for folder in folders:
            if not (source / folder).exists():
                (source / folder).symlink_to(".files")
        return [(f"{folder}/{name}", "abc"[at % 3]) for folder in folders for at, name in enumerate(names)]

    return link


@pytest.mark.parametrize("form", FORMS | OTHER_FORMS)
def test_every_row_of_a_long_file_is_read_and_checked(rows_of, tmp_path, labels_in, form):
    rows, write, file = rows_of(1100)[::-1], (FORMS | OTHER_FORMS)[form], tmp_path / form
    file.write_text(write(rows))
    assert labels_in(labels=file) == {
        "label": ["abc".index(label) for _, label in rows],
        "path": [name for name, _ in rows],
    }
    file.write_text(write([*rows, (f"./{rows[1][0]}", "a")]))
    with pytest.raises(DataError, match=f"both '{rows[1][0]}' and"):
        labels_in(labels=file)


@pytest.mark.parametrize("ending", ["", ",]", "}", "]]", " {}]"])
def test_a_long_list_with_a_broken_end_is_refused(rows_of, tmp_path, labels_in, ending):
    (file := tmp_path / "list.json").write_text(json.dumps(as_records(rows_of(1100)))[:-1] + ending)
    with pytest.raises(DataError, match=r"list\.json.* is not valid JSON"):
        labels_in(labels=file)


def test_a_key_that_a_long_map_repeats_loses_no_label(rows_of, tmp_path, labels_in):
    (file := tmp_path / "map.json").write_text(json.dumps(dict(rows_of(1100)))[:-1] + ', "folder0/1.png": "c"}')
    with pytest.raises(DataError, match=r"both name 'folder0/1\.png'"):
        labels_in(labels=file)


@pytest.mark.parametrize("form", FORMS)
def test_a_file_with_a_class_takes_at_most_300_bytes(rows_of, labels_in, tmp_path, form):
    def peak(count):
        (file := tmp_path / form).write_text(FORMS[form](rows_of(count)))
        tracemalloc.start()
        try:
            with pytest.raises(UsageError, match="--drop"):  # Once the labels are typed, and before any image is read.
                labels_in(labels=file, drop="nothing")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(100)  # What the first run imports is not counted.
    count = 1300 if form in ("lines.jsonl", "list.txt") else 4200  # Enough to outweigh the buffers of each reader.
    fewer = peak(count)
    assert peak(count + 1000) - fewer < 300 * 1000
