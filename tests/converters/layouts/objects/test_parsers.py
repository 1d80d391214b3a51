"""The parsers of annotation files, on input that is mangled or that expands."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest
from samples import save_images

from chunkstore import DataError
from converters.layouts.objects.voc_xml import parse_annotation
from converters.layouts.objects.yolo_rows import parse_rows
from converters.layouts.objects.yolo_settings import parse_settings

ROWS = b"0 0.5 0.5 0.25 0.25\n1 0.1 0.1 0.9 0.1 0.5 0.8 0.2 0.7\n"
POSE = b"0 0.5 0.5 0.25 0.25 0.1 0.2 2 0 0 0\n"
SETTINGS = (
    b"a: &a {nc: 2}\n<<: *a\npath: .\ntrain: [a, b]\nnames:\n  0: a\n  1: b\nkpt_shape: [2, 3]\nflip_idx: [1, 0]\n"
)
XML = (
    b'<?xml version="1.0" encoding="utf-8"?><!DOCTYPE annotation [<!ENTITY e "cat">]><annotation><size><width>6</width>'
    b"</size><object><name>&e;</name><difficult>0</difficult><age>1.5</age><bndbox><xmin>1</xmin><ymin>1</ymin>"
    b"<xmax>2</xmax><ymax>2</ymax></bndbox></object></annotation>"
)
PIECES = [*(bytes([each]) for each in b"0129 \n\t\0\xff-.,:[]{}&*!<>/?"), b"e999", b"e300", b"nan", b"*a", b"9" * 5000]


def mangled(data, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        changed = data
        for _ in range(rng.integers(1, 4)):
            at, start = rng.integers(len(data), size=2)
            piece = PIECES[rng.integers(len(PIECES))] if rng.random() < 0.7 else data[start : start + rng.integers(20)]
            changed = changed[:at] + piece + changed[at + rng.integers(3) :]
        yield changed


@pytest.mark.parametrize(
    ("data", "parse"),
    [
        (ROWS, lambda data: parse_rows(data.decode("latin-1"), 2, None, "a")),
        (POSE, lambda data: parse_rows(data.decode("latin-1"), 0, (2, 3), "a")),
        (XML, lambda data: parse_annotation(data, None, "a").objects),
        (SETTINGS, lambda data: parse_settings(data, None) and []),
    ],
    ids=["rows", "poses", "xml", "yaml"],
)
def test_a_mangled_file_gives_sound_objects_or_an_error(data, parse, exhaustive):
    read, count = 0, 100_000 if exhaustive else 500
    for each in mangled(data, count):
        with contextlib.suppress(ValueError):
            assert all(np.isfinite(one["boxes"]).all() and one["labels"] for one in parse(each) or ())
            read += 1
    assert 0 < read < count


def entities(use, leaf="laugh", padding=""):
    levels = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
    return f'<!DOCTYPE annotation [<!ENTITY e0 "{leaf}">{levels}]><annotation>{padding}{use}</annotation>'


def aliases(form):
    levels = (f"a{level + 1}: &a{level + 1} {form.format(', '.join([f'*a{level}'] * 10))}\n" for level in range(10))
    return "a0: &a0 {x: y}\n" + "".join(levels) + "names: *a10"


EXPANDING = {
    "text.xml": entities("<name>&e10;</name>"),
    "attribute.xml": entities('<a b="&e10;"/>'),
    "elements.xml": entities("&e10;", "<a/>"),
    "padded.xml": entities('<a b="&e10;"/>', padding=" " * 7_000_000),
    "long.xml": "<annotation>" + " " * 9_000_000,
    "deep.xml": "<annotation>" + "<a>" * 100_000,
    "lists.yaml": aliases("[{}]"),
    "merges.yaml": aliases("{{<<: [{}]}}"),
    "cycle.yaml": "names: &a [*a]",
    "deep.yaml": "names: " + "[" * 1_000_000,
}

CAPPED = """
import resource, sys
import chunkstore, converters, converters.run
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 256 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (size, size))
for source in sys.argv[1:]:
    try:
        converters.convert(source, source + ".h5", workers=1)
    except chunkstore.DataError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_what_expands_past_a_limit_is_refused_within_a_memory_cap(tmp_path):
    folders = [tmp_path / str(number) for number in range(len(EXPANDING))]
    for folder, (name, text) in zip(folders, EXPANDING.items(), strict=True):
        save_images(folder, [name.replace("xml", "png") if "xml" in name else "images/a.png"])
        (folder / "labels").mkdir()
        (folder / "labels/a.txt").touch()
        (folder / name).write_text(text)
    result = subprocess.run([sys.executable, "-c", CAPPED, *folders], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    for name, line in zip(EXPANDING, result.stdout.splitlines(), strict=True):
        assert name in line


def test_an_entity_never_reads_another_file(tmp_path):
    (tmp_path / "other.txt").write_text("cat")
    with pytest.raises(DataError, match="undefined entity"):
        parse_annotation(XML.replace(b'"cat"', f'SYSTEM "{(tmp_path / "other.txt").as_uri()}"'.encode()), None, "a")
