"""DICOM, through pydicom: one file, or the files of a series."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from chunkstore.core import Array, DataError, Region, Shape, byte_size, itemize, shape_text
from chunkstore.formats.colour import invert
from chunkstore.formats.decoder import RegionDecoder
from chunkstore.formats.volumes.dicom_frames import AS_SLICES, Frame, Numbers, arrange_frames
from chunkstore.formats.volumes.extra import import_extra
from chunkstore.formats.volumes.nifti import MAX_DEFLATE_RATIO
from chunkstore.formats.volumes.scaling import Scaling, true_dtype

DICOM_SUFFIXES = frozenset({".dcm", ".dicom", ".dic", ".ima"})
PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
ELEMENT_HEADER_BYTES = 12
FRAGMENT_TAG = b"\xfe\xff\0\xe0"
MAX_RLE_RATIO = 64
MIN_FRAME_BYTES = 10  # A compressed frame's own header, and something in it.
CUT_SHORT = "it is cut short or damaged, so copy or download it again"
MEASURING_MODALITIES = ("CT", "PT", "NM", "RTDOSE")  # Their values have units, however they are displayed.
# In each list, the first keyword that a file has is used.
SPACING_KEYWORDS = ("PixelSpacing", "ImagerPixelSpacing", "ImagePlanePixelSpacing", "NominalScannedPixelSpacing")
TIME_KEYWORDS = ("TemporalPositionIdentifier", "TriggerTime", "FrameReferenceTime")
NOT_IMAGES = "lie among DICOM files that hold no image, such as contours or reports, which were passed over"

Opener = Callable[[], IO[bytes]]

# Old files lack the preamble, and begin with one of the first elements.
_SIGNATURE = re.compile(rb".{128}DICM|\x08\0[\0\x05\x08\x16]\0(?:UL|CS|UI|.\0\0\0)", re.DOTALL)


def is_dicom(file: IO[bytes]) -> bool:
    start = file.read(132)
    file.seek(0)
    return bool(_SIGNATURE.match(start))


def series_of(file: IO[bytes]) -> str | None:
    """The file's series UID, or "unnamed" if it has only a position. None if it has neither."""
    pydicom = import_extra("pydicom", "DICOM")
    try:
        tags = ["SeriesInstanceUID", "ImagePositionPatient"]
        dataset = pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=tags)
        return str(dataset.get(tags[0]) or "") or ("unnamed" if tags[1] in dataset else None)
    except Exception:  # The fault is reported when the file is read as an image.
        return None


class _File(NamedTuple):
    """What is kept of a header."""

    name: str
    series: str
    shape: Shape  # Of a frame.
    dtype: np.dtype[Any]  # Before scaling.
    bits: int
    is_inverted: bool
    frames: list[Frame]


class DicomDecoder(RegionDecoder):
    def __init__(self, files: Mapping[str, Opener], indices: bool) -> None:
        """`files` maps each file's name, for messages, to a function that opens it."""
        self.indices, self._openers, self._files = indices, files, list[_File]()
        self._pydicom = import_extra("pydicom", "DICOM")
        for name in files:
            if header := self._read_file(name, self._header):
                self._files.append(header)
        if not self._files:
            raise DataError("it is DICOM that holds no image, such as contours or a report")
        first = self._files[0]
        self._check_one_series()
        frames = [frame for file in self._files for frame in file.frames]
        self._frames, lengths, self.grid = arrange_frames(frames, *first.shape[:2])
        self.shape, self.axes = (*lengths.values(), *first.shape), "".join(lengths) + "YXC"[: len(first.shape)]
        bits = max(file.bits for file in self._files)
        self.dtype = true_dtype(first.dtype, bits, {frame.scaling for frame in frames})
        self.differs_from_display = any(file.is_inverted for file in self._files)
        self.notes = (NOT_IMAGES,) if len(self._files) < len(files) else ()

    def _read_file(self, name: str, step: Callable[[str, IO[bytes]], Any]) -> Any:
        try:
            with self._openers[name]() as file:
                return step(name, file)
        except (MemoryError, SystemError, ImportError):
            raise
        except Exception as error:  # pydicom has many, for a damaged file.
            reason = str(error) if isinstance(error, DataError) else f"it cannot be decoded: {error}"
            raise DataError(" ".join((f"{name}: {reason}" if len(self._openers) > 1 else reason).split())) from error

    def _read(self, file: IO[bytes], **options: Any) -> Any:
        if not is_dicom(file):
            raise DataError("it is not a DICOM file" if file.read(1) else "it is empty")
        dataset, uid = self._pydicom.dcmread(file, force=True, **options), self._pydicom.uid
        if "TransferSyntaxUID" not in dataset.file_meta:
            is_implicit = dataset.original_encoding[0]
            dataset.file_meta.TransferSyntaxUID = (
                uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
            )
        return dataset

    def _header(self, name: str, file: IO[bytes]) -> _File | None:
        dataset = self._read(file, stop_before_pixels=True)
        if "Rows" not in dataset:
            kind = getattr(dataset.get("SOPClassUID"), "name", "")
            if "Storage" in kind and not re.search("Image|Dose", kind):
                return None
            raise DataError(f"it holds no image; {CUT_SHORT}")
        _refuse_special(dataset)
        count = int(dataset.get("NumberOfFrames") or 1)
        self._check_length(dataset, count, file)
        is_float = "PixelRepresentation" not in dataset and dataset.BitsAllocated >= 32
        kind = "f" if is_float else "i" if dataset.PixelRepresentation else "u"
        probe = np.zeros(
            (1, 1, 3) if dataset.SamplesPerPixel > 1 else (1, 1), f"{kind}{-(-dataset.BitsAllocated // 8)}"
        )
        looked_up = self._apply_table(probe, dataset)
        bits = dataset.get("BitsStored", dataset.BitsAllocated) if looked_up is probe else 8 * looked_up.itemsize
        is_measured = is_float or dataset.get("Modality") in MEASURING_MODALITIES or dataset.get("RescaleType") == "HU"
        return _File(
            name,
            str(dataset.get("SeriesInstanceUID", "")),
            (dataset.Rows, dataset.Columns, *looked_up.shape[2:]),
            looked_up.dtype,
            bits,
            dataset.PhotometricInterpretation == "MONOCHROME1" and not is_measured,
            list(_frames(dataset, name, len(self._files), count)),
        )

    def _check_length(self, dataset: Any, count: int, file: IO[bytes]) -> None:
        syntax, start, uid = dataset.file_meta.TransferSyntaxUID, file.tell(), self._pydicom.uid
        held, needed = file.seek(0, io.SEEK_END), self._pydicom.pixels.utils.get_expected_length(dataset)
        if syntax == uid.DeflatedExplicitVRLittleEndian:
            fits = needed <= held * MAX_DEFLATE_RATIO
        elif syntax == uid.RLELossless:
            fits = needed <= held * MAX_RLE_RATIO
        else:
            fits = (count * MIN_FRAME_BYTES if syntax.is_encapsulated else needed) <= held - start
        if syntax.is_encapsulated and not _has_last_fragment(file, start):
            raise DataError(CUT_SHORT)
        if count < 1 or not needed or not fits:
            raise DataError(f"its header claims {byte_size(needed)} of pixels, which the file cannot hold; {CUT_SHORT}")

    def _apply_table(self, pixels: Array, dataset: Any) -> Any:
        if dataset.PhotometricInterpretation == "PALETTE COLOR" and not self.indices:
            return self._pydicom.pixels.apply_color_lut(pixels, dataset)
        if dataset.get("ModalityLUTSequence"):
            return self._pydicom.pixels.apply_modality_lut(pixels, dataset)
        return pixels

    def _check_one_series(self) -> None:
        first, series = self._files[0], {file.series: file.name for file in self._files}
        if len(series) > 1:
            raise DataError(
                f"it mixes {len(series)} series (those of {itemize(series.values(), 3)}); "
                f"give each series a folder of its own, or {AS_SLICES}"
            )
        for file in self._files:
            if (file.shape, file.dtype) != (first.shape, first.dtype):
                found = (f"{each.name} is {each.dtype} {shape_text(each.shape)}" for each in (first, file))
                raise DataError(f"{' but '.join(found)}, so they form no volume; {AS_SLICES}")

    def _decode(self, numbers: list[int] | None, name: str, file: IO[bytes]) -> list[Array]:
        """Decode the frames in `numbers` without reading the others, or every frame if `numbers` is None."""
        from chunkstore.formats.volumes.dicom_codecs import decoder_of  # It imports pydicom.

        dataset = source = self._read(file, stop_before_pixels=numbers is not None)
        syntax, options = dataset.file_meta.TransferSyntaxUID, self._pydicom.pixels.as_pixel_options(dataset)
        if numbers is not None:
            source = dataset.buffer if syntax.is_deflated else file
            elements = self._pydicom.filereader.data_element_generator(source, *dataset.original_encoding, defer_size=0)
            element = next(elements)
            options |= {"pixel_keyword": self._pydicom.datadict.keyword_for_tag(element.tag), "pixel_vr": element.VR}
            source.seek(element.value_tell)
        elif not any(element in dataset for element in PIXEL_ELEMENTS):
            raise DataError(f"its pixels are missing; {CUT_SHORT}")
        frames = decoder_of(syntax).iter_array(source, indices=numbers, **options)
        return [self._apply_table(pixels, dataset) for pixels, _ in frames]

    def read(self, region: Region) -> Array:
        depth = len(self.shape) - len(self._files[0].shape)  # The axes that count frames.
        wanted = np.arange(len(self._frames)).reshape(self.shape[:depth])[region[:depth]].ravel()
        by_file = defaultdict[int, list[tuple[int, Frame]]](list)
        for position, frame in enumerate(self._frames[at] for at in wanted.tolist()):
            by_file[frame.file].append((position, frame))
        shape, result = [part.stop - part.start for part in region], np.empty(0)
        for number, frames in sorted(by_file.items()):
            file = self._files[number]
            frames.sort(key=lambda pair: pair[1].number)
            numbers = None if len(frames) == len(file.frames) else [frame.number for _, frame in frames]
            decoded = self._read_file(file.name, partial(self._decode, numbers))
            if [each.shape for each in decoded] != [file.shape] * len(frames):
                raise DataError(f"{file.name} does not hold the {len(file.frames)} frames of its header; {CUT_SHORT}")
            if not result.size:  # Only now, since nothing short of decoding bounds the size of a compressed frame.
                result = np.empty((len(wanted), *shape[depth:]), self.dtype)
            for (position, frame), pixels in zip(frames, decoded, strict=True):
                shown = invert(pixels, file.bits) if self.as_displayed and file.is_inverted else pixels
                result[position] = frame.scaling.apply(shown[region[depth:]], self.dtype)
        return result.reshape(shape)


def _has_last_fragment(file: IO[bytes], start: int) -> bool:
    """Whether the compressed pixels at `start` are complete. pydicom only warns if they are not."""
    file.seek(start + ELEMENT_HEADER_BYTES)
    while (item := file.read(8)).startswith(FRAGMENT_TAG):
        file.seek(int.from_bytes(item[4:], "little"), io.SEEK_CUR)
    return len(item) == 8


def _refuse_special(dataset: Any) -> None:
    """Refuse the kinds of file whose frames are not the slices of a volume."""
    if "SegmentSequence" in dataset:
        raise DataError("it is a DICOM segmentation; convert it to NIfTI first, as dcmqi's segimage2itkimage does")
    if "MOSAIC" in (dataset.get("ImageType") or ()):
        raise DataError("it is a mosaic of slices; convert it to NIfTI first, as dcm2niix does")
    if "TotalPixelMatrixRows" in dataset and int(dataset.get("NumberOfFrames") or 1) > 1:
        raise DataError("it holds the tiles of a slide; convert it to TIFF first")


def _numbers(holders: list[Any], keyword: str) -> Numbers:
    """An element's numbers, from the first of the datasets that has it."""
    for holder in holders:
        if (value := holder.get(keyword)) not in (None, ""):
            numbers = tuple(np.atleast_1d(np.array(value, float)).tolist())
            if not all(map(math.isfinite, numbers)):
                raise DataError(f"its {keyword} is {numbers}")
            return numbers
    return ()


def _times(dataset: Any, count: int) -> list[Numbers]:
    """For each frame, what tells the volumes of a series apart."""
    if slots := _numbers([dataset], "TimeSlotVector"):
        return [(slot,) for slot in slots]
    index, slices = _numbers([dataset], "ImageIndex"), _numbers([dataset], "NumberOfSlices")
    if index and any(slices):  # PET counts its images through one volume after another.
        return [((index[0] - 1) // slices[0],)] * count
    stated = (_numbers([dataset], keyword) for keyword in TIME_KEYWORDS)
    return [next(filter(None, stated), ())] * count


def _offsets(dataset: Any) -> Numbers:
    """The distance of each frame along the normal, in a dose grid or a SPECT volume."""
    if slices := _numbers([dataset], "SliceVector"):
        stated = _numbers([dataset], "SpacingBetweenSlices") + _numbers([dataset], "SliceThickness")
        return tuple((number - 1) * next(filter(None, stated), 1.0) for number in slices)
    offsets = _numbers([dataset], "GridFrameOffsetVector")
    return tuple(each - offsets[0] for each in offsets)


def _frames(dataset: Any, name: str, file: int, count: int) -> Iterator[Frame]:
    own, shared = (dataset.get(f"{kind}FunctionalGroupsSequence") or [] for kind in ("PerFrame", "Shared"))
    offsets, times = _offsets(dataset), _times(dataset, count)
    # SPECT gives its position and orientation in the detector's sequence.
    top = [dataset, *dataset.get("DetectorInformationSequence", [])[:1]] if "SliceVector" in dataset else [dataset]
    if short := next((each for each in (own, offsets, times) if 0 < len(each) < count), None):
        raise DataError(f"it has {count} frames, and describes only {len(short)}")

    def numbers(index: int, group: str, keyword: str) -> Numbers:
        """Look up an element in the frame's own functional group, then the shared one, then the top level."""
        groups = [*own[index : index + 1], *shared] if own or shared else []
        return _numbers([*(item for each in groups for item in each.get(f"{group}Sequence") or ()), *top], keyword)

    for index in range(count):
        size = next(filter(any, (numbers(index, "PixelMeasures", keyword) for keyword in SPACING_KEYWORDS)), ())
        depth = [numbers(index, "PixelMeasures", keyword) for keyword in ("SpacingBetweenSlices", "SliceThickness")]
        slope = numbers(index, "PixelValueTransformation", "RescaleSlope")
        intercept = numbers(index, "PixelValueTransformation", "RescaleIntercept")
        dose = _numbers([dataset], "DoseGridScaling")
        scaling = Scaling(next(filter(None, dose + slope), 1.0), (*intercept, 0.0)[0])
        frame = Frame(
            name if count == 1 else f"frame {index + 1} of {name}",
            file,
            index,
            numbers(index, "PlanePosition", "ImagePositionPatient"),
            numbers(index, "PlaneOrientation", "ImageOrientationPatient"),
            size if all(each > 0 for each in size) else (),
            abs(next(filter(None, depth[0] + depth[1]), 1.0)),
            numbers(index, "FrameContent", "TemporalPositionIndex") or times[index],
            Scaling() if dataset.get("ModalityLUTSequence") else scaling,
            offsets[index] if offsets else None,
        )
        if offsets and frame.has_position:
            position = np.add(frame.position, frame.normal * offsets[index])
            frame = frame._replace(position=tuple(position.tolist()))
        yield frame
