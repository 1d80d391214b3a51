"""Label tables in Excel workbooks."""

import datetime

import openpyxl
import pytest
from samples import column, save_images

from chunkstore import DataError
from converters import convert


@pytest.fixture
def book(source):
    save_images(source, ["007.png", "008.png"])
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("labels")
    sheet.append(["Survey"])
    sheet.append(["id", "label", "weight", "seen", "ok"])
    sheet.append([7, "cat", 0.1, datetime.datetime(2020, 1, 2), True])
    sheet.append([8, None, 1234.5, datetime.datetime(2020, 1, 2, 3, 4), False])
    sheet["A3"].number_format = sheet["A4"].number_format = "000"
    sheet.merge_cells("A1:C1")
    sheet.merge_cells("B3:B4")
    return book


def test_a_workbook_gives_the_values_that_it_shows(source, tmp_path, book, caplog):
    book.save(source / "labels.xlsx")
    (source / "~$labels.xlsx").write_text("The lock of an open workbook")
    convert(source, store := tmp_path / "store.h5")
    assert [column(store, name) for name in ("path", "label", "weight", "seen", "ok")] == [
        ["007.png", "008.png"],
        [0, 0],
        [0.1, 1234.5],
        ["2020-01-02", "2020-01-02 03:04:00"],
        [True, False],
    ]
    assert "read the sheet 'labels'" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda book: book.copy_worksheet(book["labels"]), "several sheets"),
        (lambda book: book["labels"].cell(3, 3, "=1+1"), "formula in C3"),
        (lambda book: book["labels"].cell(1_000_000, 100, "x"), "limit"),
    ],
)
def test_a_workbook_that_leaves_a_doubt_is_refused(source, tmp_path, book, change, message):
    change(book)
    book.save(source / "labels.xlsx")
    with pytest.raises(DataError, match=message):
        convert(source, tmp_path / "store.h5")


def test_a_cut_workbook_is_named(source, tmp_path, book):
    book.save(file := source / "labels.xlsx")
    file.write_bytes(file.read_bytes()[:2000])
    with pytest.raises(DataError, match=r"labels\.xlsx cannot be read as a workbook"):
        convert(source, tmp_path / "store.h5")
