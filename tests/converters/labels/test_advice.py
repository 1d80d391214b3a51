"""What a message about labels tells the user to do, works."""

import json
import shlex

import pytest
from samples import column, save_images

MANY_KEYS = json.dumps({"a.png": {"n": {f"k{n}": 1 for n in range(1001)}, "m": 2}})


@pytest.mark.parametrize(
    ("text", "given", "advice", "followed", "field", "value"),
    [
        ("file;n\na.png;1,234", "", "--dtype 'n=float64'", None, "n", 1.234),
        ("file;n\na.png;1,234", "", "--dtype 'n=int64'", None, "n", 1234),
        ("file;n\na.png;1,234", "", "--dtype 'n=text'", None, "n", "1,234"),
        ('file,n\na.png,"1,2"', "", "--dtype 'n=float64'", None, "n", 1.2),
        ("file;m;n o\na.png;0,5;1.234", "", "--dtype 'n o=int64'", None, "n o", 1234),
        ("file;n\na.png;1,5\nb.png;2.5", "", "--dtype 'n=text'", None, "n", "1,5"),
        ('{"a.png": {"n": "caf\xe9"}}', "", "--encoding cp1252", None, "n", "café"),
        ('{"a.png": {"image": 1}}', "", "--rename 'image=NEW'", None, "NEW", 1),
        ('{"a.png": {"path": 1}}', "", "--drop", "--drop path", "path", "a.png"),
        ('{"a.png": {"a.b": 1, "a": {"b": 2}}}', "", "--rename 'a.b=NEW'", None, "NEW", 1),
        ('{"a.png": {"n": 1, "n.valid": 7}, "b.png": {"n.valid": 8}}', "", "--rename 'n.valid=NEW'", None, "NEW", 7),
        (MANY_KEYS, "", "--drop KEY", "--drop n", "m", 2),
        (MANY_KEYS, "", "--dtype KEY=json", "--dtype n=json", "m", 2),
        ('{"a.png": {"n": "y"}}', "--classes CLASSES", "--categorical", "--categorical n", "n", 1),
        (
            '{"a.png": {"class": "y", "category": "z"}}',
            "--classes CLASSES",
            "--rename",
            "--rename class=label",
            "label",
            1,
        ),
        ("file,n\na.png,1\na.png,2", "", "--group-rows", None, "n", [1, 2]),
        ("file,n\ngone.png,1\na.png,2", "", "--skip-bad", None, "n", 2),
        ("file,n\ngone.png,1", "", "--labels none", None, "path", "a.png"),
    ],
    ids=lambda value: "long" if len(str(value)) > 60 else None,
)
def test_advice_works_when_followed(source, tmp_path, cli, text, given, advice, followed, field, value):
    save_images(source, ["a.png", "b.png"])
    (source / ("labels.json" if text[0] == "{" else "labels.csv")).write_bytes(text.encode("cp1252"))
    (tmp_path / "classes.txt").write_text("x\ny")
    options = [tmp_path / "classes.txt" if each == "CLASSES" else each for each in given.split()]
    command = ["convert", source, tmp_path / "store.h5", *options]
    refused = cli(*command)
    assert refused.status and advice in refused.err
    result = cli(*command, *shlex.split(followed or advice))
    assert result.status == 0, result.err
    assert column(tmp_path / "store.h5", field)[0] == value
