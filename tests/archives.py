"""Packing folders as other tools do."""

import io
import shutil
import tarfile

import numpy as np
from PIL import Image

KINDS = {".zip": "zip", ".tar": "tar", ".tar.gz": "gztar", ".tar.bz2": "bztar", ".tar.xz": "xztar"}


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
