"""Probing and decoding one image. A new file format is a `Decoder` and a row in `table.FORMATS`."""

from chunkstore.formats.decoder import Decoder, may_end_in_channels
from chunkstore.formats.geotiff import Footprint
from chunkstore.formats.image_file import ImageFile
from chunkstore.formats.jpeg.index import index_jpeg
from chunkstore.formats.jpeg.regions import IndexedJpegs
from chunkstore.formats.mask_colours import MOST_LISTED, Colours, ColourSurvey, colour_text, parse_colours
from chunkstore.formats.table import FORMAT_NAMES, SUFFIXES, suffixes_of
from chunkstore.formats.volumes.array_files import ARRAY_FILE_SUFFIXES, ArrayFileDecoder
from chunkstore.formats.volumes.dicom import DICOM_SUFFIXES, DicomDecoder, is_dicom, series_of
from chunkstore.formats.volumes.grid import (
    NO_TURN,
    SOURCE_AFFINE,
    SOURCE_SHAPE,
    Known,
    VoxelGrid,
    coverage,
    regrid,
    regrid_pieces,
)
from chunkstore.formats.volumes.nifti import NIFTI_SUFFIXES, NiftiDecoder, nifti_bytes
from chunkstore.formats.volumes.prediction import save_prediction, with_source_grid
from chunkstore.formats.volumes.voxel_size import MICROMETRES

__all__ = [
    "ARRAY_FILE_SUFFIXES",
    "DICOM_SUFFIXES",
    "FORMAT_NAMES",
    "MICROMETRES",
    "MOST_LISTED",
    "NIFTI_SUFFIXES",
    "NO_TURN",
    "SOURCE_AFFINE",
    "SOURCE_SHAPE",
    "SUFFIXES",
    "ArrayFileDecoder",
    "ColourSurvey",
    "Colours",
    "Decoder",
    "DicomDecoder",
    "Footprint",
    "ImageFile",
    "IndexedJpegs",
    "Known",
    "NiftiDecoder",
    "VoxelGrid",
    "colour_text",
    "coverage",
    "index_jpeg",
    "is_dicom",
    "may_end_in_channels",
    "nifti_bytes",
    "parse_colours",
    "regrid",
    "regrid_pieces",
    "save_prediction",
    "series_of",
    "suffixes_of",
    "with_source_grid",
]
