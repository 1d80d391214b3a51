"""The sets that are measured, made from public data, and the files that hold them. Files are made once."""

import gzip
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import tifffile
from PIL import Image

import chunkstore
import converters

Array = np.ndarray

COUNTS = {
    "mnist": 60_000,
    "crops": 10_000,
    "camera": 1_500,
    "jpegs": 3_000,
    "photos": 256,
    "large": 24,
    "tiny": 50_000,
    "medium": 4_000,
}
JPEG_SETS = ("jpegs", "photos")
PHOTO_SIZE = (4000, 3000)
SIDES = {"tiny": 32, "crops": 128, "medium": 256}  # Of the sets that are crops of photographs.


@dataclass(frozen=True)
class Data:
    source: Path  # The folder that holds mnist/, coco/ and camera12/.
    folder: Path
    name: str
    scale: float = 1.0

    def __len__(self) -> int:
        return max(2, int(COUNTS[self.name] * self.scale))

    @property
    def labels(self) -> Array:
        if self.name != "mnist":
            return np.arange(len(self)) % 10
        return read_idx(self.source / "mnist/train-labels-idx1-ubyte.gz", 8)[: len(self)].astype(np.int64)

    def made(self, suffix: str, make: Callable[[Path], object]) -> Path:
        path = self.folder / f"{self.name}-{len(self)}{suffix}"
        done = path.with_name(f".{path.name}.done")
        if not done.exists():
            remove(path)
            make(path)
            done.touch()
        return path

    def images(self) -> Array:
        return np.asarray(np.load(self.made(".npy", lambda path: np.save(path, self._make_images())), mmap_mode="r"))

    def _make_images(self) -> Array:
        if self.name == "mnist":
            return read_idx(self.source / "mnist/train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)[: len(self)]
        rng = np.random.default_rng(0)

        def crop(image: Array, size: int) -> Array:
            top, left = (rng.integers(side - size + 1) for side in image.shape[:2])
            return image[top : top + size, left : left + size]

        if self.name in SIDES:
            side, photographs = SIDES[self.name], [np.asarray(Image.open(path)) for path in self._photographs()]
            photographs = [each for each in photographs if min(each.shape[:2]) >= side]
            return np.stack([crop(photographs[number % len(photographs)], side) for number in range(len(self))])
        frames = [tifffile.imread(path) for path in sorted((self.source / "camera12").glob("*.tif"))]

        def tile(size: int) -> Array:
            return crop(frames[rng.integers(len(frames))], size)

        if self.name == "camera":
            return np.stack([np.stack([tile(256) for _ in range(3)], axis=-1) for _ in range(len(self))])
        return np.stack([np.block([[tile(512) for _ in range(8)] for _ in range(8)]) for _ in range(len(self))])

    def _photographs(self) -> list[Path]:
        return sorted((self.source / "coco/images").glob("*.jpg"))

    def _mosaics(self, folder: Path) -> None:
        """Twelve megapixels of the photographs at their own scale, saved as a camera would."""
        folder.mkdir()
        rng, photographs = np.random.default_rng(0), self._photographs()
        for number in range(8):
            mosaic = Image.new("RGB", PHOTO_SIZE)
            for top in range(0, mosaic.height, 300):
                for left in range(0, mosaic.width, 333):
                    mosaic.paste(Image.open(photographs[rng.integers(len(photographs))]), (left, top))
            mosaic.save(folder / f"{number}.jpg", quality=90, subsampling="4:2:0")

    def jpeg_folder(self) -> Path:
        """Class folders of copies of the photographs, or of mosaics of them."""

        def make(folder: Path) -> None:
            is_large = self.name == "photos"
            photographs = sorted(self.made("-mosaics", self._mosaics).iterdir()) if is_large else self._photographs()
            for number, label in enumerate(self.labels):
                (folder / str(label)).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(photographs[number % len(photographs)], folder / str(label) / f"{number}.jpg")

        return self.made("-files", make)

    def png_folder(self) -> Path:
        """Class folders with a PNG file for each image."""

        def make(folder: Path) -> None:
            for number, (image, label) in enumerate(zip(self.images(), self.labels, strict=True)):
                (folder / str(label)).mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(folder / str(label) / f"{number}.png")

        return self.made("-files", make)

    def jpegs(self) -> list[tuple[Path, int]]:
        return [(path, int(path.parent.name)) for path in sorted(self.jpeg_folder().glob("*/*.jpg"))]

    def store(self, suffix: str, compression: str = "none") -> Path:
        def make(path: Path) -> None:
            if self.name in JPEG_SETS:
                converters.convert(self.jpeg_folder(), path, keep_encoded=True)
                return
            with chunkstore.Writer(path, compression=compression) as writer:
                writer.extend({"image": self.images(), "label": self.labels})

        return self.made(f"-{compression}{suffix}", make)

    def plain_hdf5(self, chunks: bool | None = None, compression: str | None = None) -> Path:
        """As h5py writes it: contiguous, which suits shuffled reads best, or with its automatic chunks."""

        def make(path: Path) -> None:
            with h5py.File(path, "w") as file:
                file.create_dataset("image", data=self.images(), chunks=chunks, compression=compression)
                file["label"] = self.labels

        return self.made(f"-h5py-{chunks}-{compression}.h5", make)


def read_idx(path: Path, header_bytes: int) -> Array:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
