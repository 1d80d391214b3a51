"""TIFF, through tifffile."""

import struct
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from chunkstore.core import Array, listing, shape_text
from chunkstore.images.decoder import ORIENTATION_TAG, Decoder, cmyk_to_rgb


class TiffDecoder(Decoder):
    def __init__(self, file: IO[bytes], indices: bool) -> None:
        super().__init__(file, indices)
        # An OME file may name others. Each is an image of its own here.
        self._tiff: Any = tifffile.TiffFile(file, name="image.tif", _multifile=False)
        self._page = page = self._tiff.pages.first
        self._check_last_page()
        self._series = self._whole_series()
        self._stored_shape = self._series.shape if self._series else (len(self._tiff.pages), *page.shape)
        axes = self._series.axes if self._series else "I" + page.axes
        if not self._series and len(self._tiff.pages) == 1:
            self._stored_shape, axes = page.shape, page.axes
        if page.dtype is None:
            raise ValueError(f"its {page.bitspersample}-bit samples are of no known type")
        self.dtype = np.dtype(page.dtype.name)
        self._coloured = page.photometric == PHOTOMETRIC.PALETTE and not indices
        self._inked = page.photometric == PHOTOMETRIC.SEPARATED and page.samplesperpixel == 4 and self.dtype.kind == "u"
        shape = list(self._stored_shape)
        if self._coloured:
            shape, axes, self.dtype = [*shape, 3], axes + "S", np.dtype(np.uint16)
        self._channel_axis = axes.rfind("S" if "S" in axes else "C")
        if self._channel_axis >= 0:
            channels = shape.pop(self._channel_axis)
            shape.append(3 if self._inked else channels)
            axes = axes[: self._channel_axis] + axes[self._channel_axis + 1 :]
        self.shape, self.axes = tuple(shape), _axis_names(axes, self._channel_axis >= 0)
        self.has_alpha = any(extra != EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples)
        orientation = page.tags.valueof(ORIENTATION_TAG, 1)
        self.orientation = int(orientation) if isinstance(orientation, int) else 1
        self.notes = self._notes()

    def _check_last_page(self) -> None:
        """tifffile answers a file that was cut between pages with fewer pages."""
        layout, pages = self._tiff.tiff, self._tiff.pages
        self.file.seek(pages.next_page_offset)
        if struct.unpack(layout.offsetformat, self.file.read(layout.offsetsize))[0]:
            raise ValueError(f"it is cut short after page {len(pages)}")

    def _whole_series(self) -> Any:
        """The series that holds every page; or None, if the pages are alike and can be stacked."""
        tiff = self._tiff
        if len(tiff.series) == 1:
            series, size = tiff.series[0], len(tiff.pages) * self._page.size
            # ImageJ writes a large stack as one page followed by the pixels of the others.
            if series.size == size or (series.size > size and len(tiff.pages) == 1 and series.dataoffset is not None):
                return series
        pages = [page.aspage() for page in tiff.pages]
        kinds = dict.fromkeys(
            f"{shape_text(p.shape)} {p.dtype} {getattr(p.photometric, 'name', '')}".strip() for p in pages
        )
        if len(kinds) > 1:
            raise ValueError(
                f"its {len(pages)} pages cannot form one array ({listing(kinds)}); save them as separate files"
            )
        return None

    def _notes(self) -> tuple[str, ...]:
        page = self._page
        as_stored = page.photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
        as_stored &= not self._inked and page.compression not in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
        notes = {
            "are CMYK, and became RGB": self._inked,
            f"are {getattr(page.photometric, 'name', 'unusual')} TIFFs, and keep their stored numbers": as_stored,
            "carry further pictures, such as previews, of which only the main one is decoded": bool(page.subifds),
        }
        return tuple(note for note, applies in notes.items() if applies)

    def pixels(self) -> Array:
        # With one worker, since images are already decoded in parallel.
        if self._series and not self._coloured:
            pixels: Array = self._series.asarray(maxworkers=1)
        else:
            pages = [page.aspage() for page in self._tiff.pages]
            planes = [page.asarray(maxworkers=1) for page in pages]
            if self._coloured:
                planes = [page.colormap.T[plane.astype(np.intp)] for page, plane in zip(pages, planes, strict=True)]
            pixels = np.stack(planes).reshape(*self._stored_shape, *[3] * self._coloured)
        if self._channel_axis >= 0:
            pixels = np.moveaxis(pixels, self._channel_axis, -1)
        return cmyk_to_rgb(~pixels) if self._inked else pixels


def _axis_names(axes: str, has_channels: bool) -> str:
    """Axes that the file does not explain get the first free letter, so that a plain stack is ZYX."""
    free = iter([letter for letter in "ZTIJKLMNOPRUVW" if letter not in axes] + list("abcdefghijklmnopqrstuvwxyz"))
    unexplained = "QI" + "C" * has_channels
    names = [next(free) if name in unexplained or name in axes[:at] else name for at, name in enumerate(axes)]
    return "".join(names) + "C" * has_channels
