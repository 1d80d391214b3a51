"""What holds for every format of label file, also when it is too long to be parsed whole."""

import gc
import io
import json
import tracemalloc

import openpyxl
import pytest
from samples import save_images

from chunkstore import DataError, UsageError

FILES_PER_FOLDER = 100


def as_records(rows):
    return [{"file": name, "label": label} for name, label in rows]


def as_workbook(rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [("file", "label"), *rows]:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


STREAMED = {
    "list.json": lambda rows: json.dumps(as_records(rows), indent=1),
    "map.json": lambda rows: json.dumps(dict(rows)),
    "lines.jsonl": lambda rows: "\n".join(map(json.dumps, as_records(rows))),
    "table.csv": lambda rows: "\n".join(map(",".join, [("file", "label"), *rows])),
    "list.txt": lambda rows: "\n".join(map(" ".join, rows)),
}
FORMATS = STREAMED | {
    "lines.json": STREAMED["lines.jsonl"],
    "numbered.json": lambda rows: json.dumps(dict(enumerate(as_records(rows)))),
    "wrapped.json": lambda rows: json.dumps({"rows": as_records(rows)}),
    "values.json": json.dumps,
    "book.xlsx": as_workbook,
}


def save(folder, name, rows):
    content = FORMATS[name](rows)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def expected(rows):
    return {"label": ["abc".index(label) for _, label in rows], "path": [name for name, _ in rows]}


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


@pytest.mark.parametrize("form", FORMATS)
def test_every_row_of_a_long_file_is_read_in_order(rows_of, tmp_path, labels_in, form):
    rows = rows_of(1100)[::-1]
    assert labels_in(labels=save(tmp_path, form, rows)) == expected(rows)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("name", "message", "lost"),
    [("gone.png", "there is no image 'gone.png'", 0), ("./folder0/0.png", "both 'folder0/0.png' and", 1)],
)
def test_a_row_without_an_image_of_its_own_is_named_or_skipped(rows_of, tmp_path, labels_in, form, name, message, lost):
    rows = rows_of(100)[:4]
    file = save(tmp_path, form, [*rows, (name, "a")])
    with pytest.raises(DataError, match=f"{form}, (record|line|key) .*{message}.*--skip-bad"):
        labels_in(labels=file)
    assert labels_in(labels=file, skip_bad=True) == expected(rows[lost:])


@pytest.mark.parametrize("ending", ["", ",]", "}", "]]", " {}]"])
def test_a_long_list_with_a_broken_end_is_refused(rows_of, tmp_path, labels_in, ending):
    (file := tmp_path / "list.json").write_text(json.dumps(as_records(rows_of(1100)))[:-1] + ending)
    with pytest.raises(DataError, match=r"list\.json.* is not valid JSON"):
        labels_in(labels=file)


def test_a_key_that_a_long_map_repeats_loses_no_label(rows_of, tmp_path, labels_in):
    (file := tmp_path / "map.json").write_text(json.dumps(dict(rows_of(1100)))[:-1] + ', "folder0/1.png": "c"}')
    with pytest.raises(DataError, match=r"both name 'folder0/1\.png'"):
        labels_in(labels=file)


@pytest.mark.slow
@pytest.mark.parametrize("form", STREAMED)
def test_a_file_with_a_class_takes_at_most_300_bytes(rows_of, labels_in, tmp_path, form):
    def peak(count):
        file = save(tmp_path, form, rows_of(count))
        gc.collect()  # It empties Python's free lists, whose contents would be used without being counted.
        tracemalloc.start()
        try:
            with pytest.raises(UsageError, match="--drop"):  # Once the labels are typed, and before any image is read.
                labels_in(labels=file, drop="nothing")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(100)  # What the first run imports is not counted.
    fewer = peak(6000)  # Enough to outweigh the buffers of each reader.
    assert 0 < peak(12_000) - fewer < 300 * 6000
