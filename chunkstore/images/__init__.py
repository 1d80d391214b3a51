"""Probing, decoding and resizing one image. A new file format is a `Decoder` and a row in `formats`."""

from chunkstore.images.colour import has_transparent_pixels, in_mode
from chunkstore.images.decoder import may_end_in_channels
from chunkstore.images.formats import FORMAT_NAMES, SUFFIXES, suffixes_of
from chunkstore.images.geotiff import Footprint
from chunkstore.images.jpeg_index import index_jpeg
from chunkstore.images.jpeg_regions import IndexedJpegs
from chunkstore.images.mask_colours import (
    MOST_LISTED,
    Colours,
    ColourSurvey,
    colour_text,
    parse_colours,
)
from chunkstore.images.picture import Picture
from chunkstore.images.volumes.dicom import DICOM_SUFFIXES, DicomDecoder, is_dicom, series_of
from chunkstore.images.volumes.grid import NO_TURN, Grid, Known, coverage, regridded
from chunkstore.images.volumes.held import HOLDER_SUFFIXES, HeldDecoder
from chunkstore.images.volumes.nifti import NIFTI_SUFFIXES, NiftiDecoder, nifti_bytes

__all__ = [
    "DICOM_SUFFIXES",
    "FORMAT_NAMES",
    "HOLDER_SUFFIXES",
    "MOST_LISTED",
    "NIFTI_SUFFIXES",
    "NO_TURN",
    "SUFFIXES",
    "ColourSurvey",
    "Colours",
    "DicomDecoder",
    "Footprint",
    "Grid",
    "HeldDecoder",
    "IndexedJpegs",
    "Known",
    "NiftiDecoder",
    "Picture",
    "colour_text",
    "coverage",
    "has_transparent_pixels",
    "in_mode",
    "index_jpeg",
    "is_dicom",
    "may_end_in_channels",
    "nifti_bytes",
    "parse_colours",
    "regridded",
    "series_of",
    "suffixes_of",
]
