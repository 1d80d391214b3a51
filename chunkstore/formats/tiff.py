"""TIFF, through tifffile."""

import struct
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from chunkstore.core import Array, DataError, Region, itemize, shape_text
from chunkstore.formats.colour import cmyk_to_rgb, invert, ycbcr_to_rgb
from chunkstore.formats.decoder import FURTHER_IMAGES, ORIENTATION_TAG, Decoder, may_end_in_channels, orientation_in
from chunkstore.formats.geotiff import read_footprint, read_nodata
from chunkstore.formats.tiff_regions import region_reader
from chunkstore.formats.volumes.grid import Known, VoxelGrid
from chunkstore.formats.volumes.voxel_size import voxel_size

LUMA_WEIGHTS_TAG, REFERENCE_TAG, XMP_TAG = 529, 532, 700
USUAL_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
LAB = (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB)
SIDE_IMAGES = ("thumbnail", "preview", "overview", "label", "macro", "map")  # As slide scanners name them.
UNEXPLAINED_AXES = "QI"
MOST_PADDING = 16  # The bytes that may follow a page's last tag: its unused space, and the link to a next page.


class TiffDecoder(Decoder):
    def __init__(self, file: IO[bytes], indices: bool) -> None:
        super().__init__(file, indices)
        # An OME file may name others. Each is an image of its own here.
        self._tiff: Any = tifffile.TiffFile(file, name="image.tif", _multifile=False)
        self._check_last_page()
        self._check_bare_planes()
        self._pages, self._series = self._main_image()
        self._page = page = self._pages[0].aspage()
        if self._series:
            self._stored_shape, axes = self._series.shape, self._series.axes
        elif len(self._pages) > 1:
            self._stored_shape, axes = (len(self._pages), *page.shape), "I" + page.axes
        else:
            self._stored_shape, axes = page.shape, page.axes
        if page.dtype is None:
            raise ValueError(f"its {page.bitspersample}-bit samples are of no known type")
        self.dtype = np.dtype(page.dtype.name)
        self._uses_palette = page.photometric == PHOTOMETRIC.PALETTE and not indices
        has_inks = page.photometric == PHOTOMETRIC.SEPARATED
        self._is_cmyk = has_inks and page.samplesperpixel == 4 and self.dtype.kind == "u"
        shape = list(self._stored_shape)
        if self._uses_palette:
            shape, axes, self.dtype = [*shape, 3], axes + "S", np.dtype(np.uint16)
        self.channels_from = axes.rfind("S" if "S" in axes else "C")
        if self.channels_from >= 0:
            channels = shape.pop(self.channels_from)
            shape.append(3 if self._is_cmyk else channels)
            axes = axes[: self.channels_from] + axes[self.channels_from + 1 :]
        self.shape, self.axes = tuple(shape), _axis_names(axes, "C" if self.channels_from >= 0 else "")
        # tifffile writes an (H, W, 5) array as H narrow pages, just as it writes a stack.
        is_bare_stack = self.channels_from < 0 and len(axes) > 2 and axes[-3] in UNEXPLAINED_AXES
        self.axes_in_doubt = is_bare_stack and may_end_in_channels(shape)
        self.has_alpha = any(extra != EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples)
        orientation, xmp = page.tags.valueof(ORIENTATION_TAG), page.tags.valueof(XMP_TAG)
        if isinstance(orientation, int):
            self.orientation = int(orientation)
        elif xmp:
            self.orientation = orientation_in({"xmp": xmp})
        self.has_colours = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and self.shape[-1] in (3, 4)
        self.is_lossy = page.compression in JPEG_COMPRESSIONS
        self.nodata = None if self._uses_palette or self._is_cmyk else read_nodata(page, self.dtype)
        self.footprint = read_footprint(page)
        self.differs_from_display = self._differs_from_display()
        self.notes, self.data_offset = self._notes(), self._find_data_offset()
        others = (each.aspage() for each in page.pages or ())
        self.omits_images = any(each.shape == page.shape and not (each.is_reduced or each.is_mask) for each in others)
        if self._tiff.is_ome and not self._series:
            offsets = {each.offset for each in self._pages}
            self.positions = sum(series.keyframe.offset in offsets for series in self._tiff.series)
        if {*"ZYX"} <= {*self.axes} and (steps := voxel_size(self._tiff)):
            sizes = [self.shape[self.axes.index(axis)] for axis in "XYZ"]
            self.grid = VoxelGrid.of(sizes, np.diag([*steps, 1]), Known.SPACING)

    def _check_last_page(self) -> None:
        """Raise if the file was truncated between pages, which tifffile would read as fewer pages."""
        layout, pages = self._tiff.tiff, self._tiff.pages
        self.file.seek(pages.next_page_offset)
        if struct.unpack(layout.offsetformat, self.file.read(layout.offsetsize))[0]:
            raise ValueError(f"it is cut short after page {len(pages)}")

    def _check_bare_planes(self) -> None:
        """Raise if ImageJ's stack of one page and then bare pixels was truncated. tifffile would read that page alone.

        A page that was saved from a stack has the same description, but nothing after its own pixels and tags.
        """
        stated, page = (self._tiff.imagej_metadata or {}).get("images", 1), self._tiff.pages.first
        if stated == 1 or len(self._tiff.pages) > 1 or not page.is_final:
            return
        start = page.dataoffsets[0]
        used = max(start + page.nbytes, *(tag.valueoffset + tag.valuebytecount for tag in page.tags))
        if used + MOST_PADDING < self._tiff.filehandle.size < start + stated * page.nbytes:
            raise ValueError(f"it is cut short of its {stated} images")

    def _main_image(self) -> tuple[Any, Any]:
        """The main image's pages, and the series that holds just those. With no such series, they are stacked."""
        tiff = self._tiff
        pages, first = tiff.pages, tiff.pages.first
        hides_image = first.is_reduced and first.subifds  # A camera's file begins with its thumbnail.
        if len(tiff.series) == 1 and not hides_image:
            series, size = tiff.series[0], len(pages) * first.size
            # ImageJ writes a large stack as one page followed by the pixels of the others.
            if series.size == size or (series.size > size and len(pages) == 1 and series.dataoffset is not None):
                return pages, series
        pages = [page.aspage() for page in [*pages, *(first.pages if hides_image else ())]]
        if len(_kinds(pages)) == 1:
            return pages, None
        side = self._side_pages()
        pages = [page for page in pages if not (page.is_reduced or page.is_mask or page.offset in side)] or pages
        if len(kinds := _kinds(pages)) > 1:
            raise ValueError(
                f"its {len(pages)} pages cannot form one array ({itemize(kinds)}); save them as separate files"
            )
        extent = (pages[0].offset, len(pages) * pages[0].size)
        return pages, next((each for each in tiff.series if (each.keyframe.offset, each.size) == extent), None)

    def _side_pages(self) -> set[int]:
        """The offsets of pages that are no part of the image, though they have no flag that says so."""
        main = max(self._tiff.series, key=lambda series: series.keyframe.size)
        named = [each for each in self._tiff.series if each is not main and each.name.lower() in SIDE_IMAGES]
        # Pages in strips that happen to halve in size may be different images.
        overviews = main.levels[1:] if main.keyframe.is_tiled else []
        smaller = [each for each in (*named, *overviews) if each.keyframe.shape[:2] != main.keyframe.shape[:2]]
        return {page.offset for series in smaller for page in series if page is not None}

    def _differs_from_display(self) -> bool:
        page = self._page
        if self.dtype.kind not in "biu" or self.nodata is not None:  # Measurements, which no viewer's rule changes.
            return False
        if page.photometric == PHOTOMETRIC.YCBCR:  # A JPEG decoder gives RGB, if it sees all three channels.
            is_rgb = self.is_lossy and page.axes.endswith("S") and not page.extrasamples
            return page.samplesperpixel >= 3 and not is_rgb
        has_other_inks = page.photometric == PHOTOMETRIC.SEPARATED and not self._is_cmyk
        return has_other_inks or page.photometric in (PHOTOMETRIC.MINISWHITE, *LAB)

    def _find_data_offset(self) -> int | None:
        series, handle = self._series, self._tiff.filehandle
        is_converted = self._uses_palette or self._is_cmyk or self.differs_from_display
        is_in_order = self.channels_from in (-1, len(self.shape) - 1) and np.dtype(f"{self._tiff.byteorder}H").isnative
        if is_converted or not is_in_order or not series or series.transform or series.dataoffset is None:
            return None
        return int(series.dataoffset) if series.dataoffset + series.nbytes <= handle.size else None

    def _notes(self) -> tuple[str, ...]:
        page = self._page
        notes = {
            "are CMYK, and became RGB": self._is_cmyk,
            FURTHER_IMAGES: bool(page.subifds or page.is_subifd) or len(self._pages) < len(self._tiff.pages),
        }
        return tuple(note for note, applies in notes.items() if applies)

    def _display(self, pixels: Array) -> Array:
        """Convert inverted or YCbCr values to what a viewer shows. `pixels` have all their channels, last."""
        page = self._page
        if not (self.as_displayed and self.differs_from_display):
            return pixels
        if page.photometric == PHOTOMETRIC.YCBCR:
            top, half = 2**page.bitspersample - 1, 2 ** (page.bitspersample - 1)
            weights = _fractions(page, LUMA_WEIGHTS_TAG) or USUAL_LUMA_WEIGHTS
            reference = _fractions(page, REFERENCE_TAG) or (0, top, half, top, half, top)
            return ycbcr_to_rgb(pixels, page.bitspersample, weights, reference)
        if page.photometric != PHOTOMETRIC.MINISWHITE:
            raise DataError(
                f"its colours are {page.photometric.name}, which only a colour profile turns into RGB; "
                "save it as RGB, or pass --stored-values to keep its numbers"
            )
        shown = invert(pixels, page.bitspersample)
        if self.has_alpha:
            shown[..., 1:] = pixels[..., 1:]
        return shown

    def pixels(self) -> Array:
        # With one worker, since images are already decoded in parallel.
        if self._series and not self._uses_palette:
            pixels: Array = self._series.asarray(maxworkers=1)
        else:
            pages = [page.aspage() for page in self._pages]
            planes = [page.asarray(maxworkers=1) for page in pages]
            if self._uses_palette:
                planes = [page.colormap.T[plane.astype(np.intp)] for page, plane in zip(pages, planes, strict=True)]
            pixels = np.stack(planes).reshape((*self._stored_shape, 3) if self._uses_palette else self._stored_shape)
        if self.channels_from >= 0:
            pixels = np.moveaxis(pixels, self.channels_from, -1)
        return cmyk_to_rgb(~pixels) if self._is_cmyk else self._display(pixels)

    def piece_reader(self) -> Callable[[Region], Array] | None:
        read_stored = region_reader(self._tiff, self._series, self._pages, self._stored_shape)
        if read_stored is None or self._uses_palette or self._is_cmyk:
            return None

        def read(region: Region) -> Array:
            if (at := self.channels_from) < 0:
                return self._display(read_stored(region))
            # A displayed channel may depend on the others.
            channels = slice(0, self.shape[-1]) if self.differs_from_display else region[-1]
            pixels = self._display(np.moveaxis(read_stored((*region[:at], channels, *region[at:-1])), at, -1))
            return pixels[..., region[-1]] if self.differs_from_display else pixels

        return read


def _fractions(page: Any, tag: int) -> list[float]:
    return [above / below for above, below in np.reshape(page.tags.valueof(tag, ()), (-1, 2)).tolist()]


def _kinds(pages: list[Any]) -> list[str]:
    kinds = (f"{shape_text(page.shape)} {page.dtype} {getattr(page.photometric, 'name', '')}" for page in pages)
    return list(dict.fromkeys(map(str.strip, kinds)))


def _axis_names(axes: str, channel_axis: str) -> str:
    """Name the axes. Those that the file leaves unexplained get the first free letter, so a plain stack is ZYX."""
    free = iter([letter for letter in "ZTIJKLMNOPRUVW" if letter not in axes] + list("abcdefghijklmnopqrstuvwxyz"))
    unexplained = UNEXPLAINED_AXES + channel_axis
    names = [next(free) if name in unexplained or name in axes[:at] else name for at, name in enumerate(axes)]
    return "".join(names) + channel_axis
