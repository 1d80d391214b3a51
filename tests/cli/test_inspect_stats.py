"""How `inspect --stats` reads."""

import numpy as np
from samples import write

from chunkstore import Field


def rows_of(text):
    """The lines of the table of statistics and all after it, as words."""
    return [line.split() for line in text[text.rindex("\nfield ") :].splitlines() if line.strip()]


def test_classes_are_sorted_bars_and_ids_labels_and_affines_have_no_mean(tmp_path, cli):
    labels = [0] * 40 + [1] * 80 + [3] + [-1] * 2
    samples = [
        {"label": each, "image_id": 1000 + n, "age": n % 2, "affine": np.eye(4)} for n, each in enumerate(labels)
    ]
    fields = {"label": Field("int64", classes=["cat", "dog", "emu", "yak"]), "affine": Field("float64", (4, 4))}
    path = write(tmp_path / "store.h5", samples, fields | {"image_id": Field("int64"), "age": Field("int64")})
    text = cli("inspect", path, "--stats").out
    rows = rows_of(text)
    assert rows[:3] == [
        ["field", "min", "max", "mean", "std"],
        ["image_id", "1000", "1122"],
        ["age", "0", "1", f"{61 / 123:.6g}", f"{np.std(np.arange(123) % 2):.6g}"],
    ]
    assert rows[4:7] == [["dog", "80", "66.1%", "#" * 40], ["cat", "40", "33.1%", "#" * 20], ["yak", "1", "0.8%", "#"]]
    assert "mean count: yak (1)\n  Empty: emu\n  Without a label: 2\n" in text


def test_of_many_classes_the_most_and_the_least_common_are_shown(tmp_path, cli):
    text = cli("inspect", write(tmp_path / "store.h5", {"label": np.repeat(range(50), range(1, 51))}), "--stats").out
    shown = [int(line.split()[0]) for line in text.splitlines() if line.endswith("#")]
    assert shown == [*range(49, 34, -1), *range(14, -1, -1)] and "and 20 between these" in text


def test_labels_by_other_names_are_counted_and_a_target_with_many_values_has_a_mean(tmp_path, cli):
    columns = {"class": np.arange(60) % 3, "y": np.arange(60) % 2, "target": np.arange(60)}
    text = cli("inspect", write(tmp_path / "store.h5", columns), "--stats").out
    assert [row[:4] for row in rows_of(text)[1:3]] == [["target", "0", "59", "29.5"], ["Counts", "of", "class:"]]
    assert "Counts of y:" in text and "Counts of target" not in text
