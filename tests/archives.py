"""Packing folders as other tools do."""

import io
import pickle
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import save_images

from converters import convert, run

KINDS = {".zip": "zip", ".tar": "tar", ".tar.gz": "gztar", ".tar.bz2": "bztar", ".tar.xz": "xztar"}


class PicklingExecutor(ThreadPoolExecutor):
    def submit(self, job):
        return super().submit(pickle.loads(pickle.dumps(job)))


def interrupted(source, dest, **options):
    """Leaves a conversion that has stored two samples."""
    add = run.Builder.add
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "FILES_PER_JOB", 2)
        patch.setattr(run, "ARRAY_ROWS_PER_JOB", 2)
        patch.setattr(run, "COMMIT_SECONDS", 0)
        patch.setattr(run.Builder, "add", lambda self, *rest: 1 / 0 if self.length else add(self, *rest))
        with pytest.raises(ZeroDivisionError):
            convert(source, dest, **options)


def pack(folder, suffix, with_top=True):
    places = (folder.parent, folder.name) if with_top else (folder, ".")
    return type(folder)(shutil.make_archive(str(folder), KINDS[suffix], *places))


def noise(seed, shape=(8, 10, 3)):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def png_bytes(seed, shape=(8, 10, 3)):
    Image.fromarray(noise(seed, shape)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_tar(path, members, mode="w"):
    """Each member is a name with its bytes, or with a kind of link and its target."""
    with tarfile.open(path, mode) as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
            else:
                info.type, info.linkname = content
                tar.addfile(info)
    return path


def lay_out_published(shared):
    """What docs/published.md converts."""
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    save_images(Path("pets"), [f"{part}/{name}/0.png" for part in ("train", "val") for name in ("cat", "dog")])
    for suffix in (".zip", ".tar.gz"):
        pack(Path("pets").absolute(), suffix)
    for folder in ("shards", "beans"):
        Path(folder).mkdir()
    write_tar(Path("shards/train-000.tar"), [("0.png", png_bytes(0)), ("0.cls", b"1")])
    parquet.write_table(pyarrow.table({"image": [{"bytes": png_bytes(0)}]}), "beans/train-00000-of-00001.parquet")
    Path("breastmnist.npz").symlink_to(shared / "layouts/npz/breastmnist.npz")
