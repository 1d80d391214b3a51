import pytest
from samples import save_images, save_json

import chunkstore
from converters import convert


@pytest.fixture
def stored(source, tmp_path):
    """Converts records, or the text of a table, and gives the label fields with their values."""

    def run(labels, **options):
        is_table = isinstance(labels, str | bytes)
        count = 4 if is_table else len(labels)
        if not (source / "0.png").exists():
            save_images(source, ["0.png"])
        for number in range(count):
            if not (source / f"{number}.png").exists():
                (source / f"{number}.png").symlink_to("0.png")
        path = tmp_path / ("labels.csv" if is_table else "labels.json")
        if is_table:
            path.write_bytes(labels if isinstance(labels, bytes) else labels.encode())
        else:
            save_json(path, [{"file": f"{number}.png", **record} for number, record in enumerate(labels)])
        convert(source, tmp_path / "store.h5", labels=path, **{"overwrite": "append" not in options} | options)
        with chunkstore.open(tmp_path / "store.h5") as dataset:
            found = dataset[:]
            return {
                name: (field, [value.tolist() if hasattr(value, "tolist") else value for value in found[name]])
                for name, field in dataset.fields.items()
                if field.role != "image" and name != "path"
            }

    return run
