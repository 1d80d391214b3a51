"""The options of a conversion, declared once for both `convert` and the command line."""

import inspect
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Generic, TypeVar, get_args

import numpy as np

from chunkstore.core import FILTERS, UsageError, parse_dtype
from chunkstore.formats import SUFFIXES
from chunkstore.io import PathLike
from chunkstore.writing import COMPRESSIONS

Names = str | Iterable[str] | None
Pairs = str | Iterable[str] | Mapping[str, Any] | None
Given = TypeVar("Given")
Parsed = TypeVar("Parsed")
Size = TypeVar("Size", int, float)

# Options that apply only to files, and are refused for arrays.
FOR_FILES = (
    *("path_key", "group_rows", "categorical", "multi_label", "rle", "stack", "no_exif", "skip_bad"),
    *("upright", "slices", "orient", "spacing", "mask_colors"),
)
FORMATS = ("folders", "images", "table", "pairs", "coco", "yolo", "voc", "webdataset", "parquet", "npz", "idx", "store")
BOX_FORMS = ("xywh", "xyxy", "cxcywh")
LABELS, IMAGES, VOLUMES, RUN = "Labels", "Images", "Volumes", "The run"  # The panels of --help.


@dataclass(eq=False)
class Option(Generic[Given, Parsed]):
    """A descriptor that parses the value that a user gives. An option with no `panel` has no command-line flag."""

    panel: str | None = None
    metavar: str | None = None
    help: str = ""
    parse: Callable[[str, Any], Any] = lambda name, value: value

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.takes = name, get_args(inspect.get_annotations(owner)[name])[0]
        self.default = False if self.takes is bool else None

    def __set__(self, options: object, value: Given) -> None:
        is_parsed = value is not None or self.takes in (Names, Pairs)  # Those parse None as empty.
        parsed = self.parse(self.name, value) if is_parsed else None
        vars(options)[self.name] = bool(value) if self.takes is bool else parsed

    def __get__(self, options: object, owner: type) -> Parsed:
        value: Any = self.default if options is None else vars(options)[self.name]
        return value  # type: ignore[no-any-return]


def _names(option: str, value: Names) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())


def _pairs(option: str, value: Pairs) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    pairs = {}
    for item in _names(option, value):
        name, equals, rest = item.partition("=")
        if not (name and equals and rest):
            is_pattern = option in ("image", "mask") and not equals
            example = f", as in --{option} {shlex.quote(f'{option}={item}')}" if is_pattern else ""
            raise UsageError(f"--{option} takes NAME=VALUE{example}, not {item!r}")
        if name in pairs:
            raise UsageError(f"--{option} names {name!r} twice")
        pairs[name] = rest
    return pairs


def _separators(option: str, value: Pairs) -> dict[str, str | None]:
    if isinstance(value, Mapping):
        return {key: separator or None for key, separator in value.items()}
    items = [item.partition("=") for item in _names(option, value)]
    if odd := next(("".join(item) for item in items if not item[0] or (item[1] and not item[2])), None):
        raise UsageError(f"--multi-label takes KEY or KEY=SEPARATOR, not {odd!r}")
    return {key: separator or None for key, _, separator in items}


def _dtypes(option: str, value: Pairs) -> dict[str, np.dtype[Any] | str]:
    return {name: parse_dtype(dtype) for name, dtype in _pairs(option, value).items()}


def _stacks(option: str, value: Pairs) -> dict[str, tuple[str, ...]]:
    stacks = {}
    for key, layers in _pairs(option, value).items():
        names = stacks[key] = tuple(map(str.strip, layers.split(",")) if isinstance(layers, str) else map(str, layers))
        if not names or not all(names) or len(set(names)) < len(names):
            raise UsageError(f"--stack {key} needs different values, separated by commas")
    return stacks


def _axes(option: str, value: Pairs) -> dict[str, str]:
    named = {name: str(axes).strip().upper() for name, axes in _pairs(option, value).items()}
    for name, axes in named.items():
        if not re.fullmatch("[A-Z]+", axes) or len(set(axes)) < len(axes):
            raise UsageError(f"--axes {name} takes a different letter for each axis, such as YXC or ZYX, not {axes!r}")
    return named


def _box_form(option: str, value: Pairs) -> tuple[tuple[str, ...], str] | None:
    """Parse --boxes into its keys (one, or four) and the box format."""
    if isinstance(value, tuple) and value and isinstance(value[0], tuple):  # `replace` hands it back parsed.
        return value
    found = [(tuple(map(str.strip, key.split(","))), str(form).lower()) for key, form in _pairs(option, value).items()]
    if len(found) > 1 or any(len(keys) not in (1, 4) or form not in BOX_FORMS for keys, form in found):
        raise UsageError(
            f"--boxes takes one key, or four with commas between, and one of {', '.join(BOX_FORMS)}, "
            f"as in bbox=xyxy, not {value!r}"
        )
    return found[0] if found else None


def _sizes(value: Any, kind: Callable[[str], Size]) -> tuple[Size, ...]:
    """Parse text such as 128x128 or 2,1,1, or numbers. The result is empty unless every size is above 0."""
    try:
        sizes = tuple(map(kind, re.split("[,xX×]", value) if isinstance(value, str) else map(str, np.ravel(value))))
    except ValueError:
        return ()
    return sizes if all(1e-9 < size < 1e9 for size in sizes) else ()


def _size(option: str, value: Any) -> int | tuple[int, ...]:
    if len(sizes := _sizes(value, int)) not in (1, 2) or (isinstance(value, str) and "," in value):
        raise UsageError(f"--resize takes HEIGHTxWIDTH, such as 128x128, or the short side, not {value!r}")
    return sizes if len(sizes) == 2 else sizes[0]


def _spacing(option: str, value: Any) -> tuple[float, ...]:
    if len(sizes := _sizes(value, float)) != 3:
        raise UsageError(f"--spacing takes three sizes above 0, as Z,Y,X, such as 2,0.8,0.8, not {value!r}")
    return sizes


def _tile(option: str, value: Any) -> tuple[int, ...]:
    if len(sizes := _sizes(value, int)) < 2:
        raise UsageError(f"--tile takes a size above 0 for each axis, such as 256,256 or 1,512,512, not {value!r}")
    return sizes


def _orientation(option: str, value: Any) -> str:
    code = str(value).strip().upper()
    if sorted(code.translate(str.maketrans("LPI", "RAS"))) != sorted("RAS"):
        raise UsageError(f"--orient takes one of R and L, of A and P, and of S and I, such as RAS, not {value!r}")
    return code


def _one_of(*choices: str) -> Callable[[str, Any], str]:
    def parse(option: str, value: Any) -> str:
        if choice := {each.lower(): each for each in choices}.get(str(value).lower()):
            return choice
        raise UsageError(f"--{option} must be one of {', '.join(choices)}, not {value!r}")

    return parse


Flag = Option[bool, bool]
Text = Option[str | None, str | None]
Number = Option[int | None, int | None]
NameList = Option[Names, tuple[str, ...]]
TextByName = Option[Pairs, dict[str, str]]


@dataclass(frozen=True, kw_only=True)
class Options:
    format: Text = Option(
        LABELS, "NAME", f"How to read SOURCE, where that is not clear: {', '.join(FORMATS)}.", _one_of(*FORMATS)
    )
    labels: Option[PathLike | None, str | None] = Option(
        LABELS, "FILE", "The label file, or none. By default, each SOURCE's own.", lambda _, path: os.fspath(path)
    )
    path_key: Text = Option(LABELS, "KEY", "The key that names each record's image.")
    split: Text = Option(LABELS, "NAME", "Convert only this split, such as train.")
    drop: NameList = Option(LABELS, "KEY", "Leave a label out.", _names)
    rename: TextByName = Option(LABELS, "OLD=NEW", "Give a field another name.", _pairs)
    group_rows: Flag = Option(LABELS, help="Gather the rows that name one image.")
    encoding: Text = Option(LABELS, "NAME", "Of label files, and names in a zip, that are not UTF-8.")
    categorical: NameList = Option(LABELS, "KEY", "Store a label as a class index.", _names)
    multi_label: Option[Pairs, dict[str, str | None]] = Option(
        LABELS, "KEY[=SEPARATOR]", "Split a label into several classes, by default at white space.", _separators
    )
    boxes: Option[Pairs, tuple[tuple[str, ...], str] | None] = Option(
        LABELS, "KEY=FORM", "Store KEY, which is xywh, xyxy or cxcywh, as boxes.", _box_form
    )
    rle: Text = Option(LABELS, "KEY", "Turn Kaggle's run lengths into the field mask.")
    classes: Option[PathLike | Sequence[str] | None, PathLike | Sequence[str] | None] = Option(
        LABELS, "FILE_OR_STORE", "Take the classes and their order from here."
    )
    dtype: Option[Pairs, dict[str, np.dtype[Any] | str]] = Option(
        LABELS, "FIELD=DTYPE", "Store a field in this type, keeping its values.", _dtypes
    )
    image: TextByName = Option(IMAGES, "NAME=PATTERN", "Choose images by name, as in 'image=img/{well}.tif'.", _pairs)
    mask: TextByName = Option(IMAGES, "NAME=PATTERN", "Pair masks by their captures, or by a label: mask=KEY.", _pairs)
    mask_colors: Option[Pairs, dict[str, Any]] = Option(
        IMAGES, "NAME=COLOURS", "Turn a mask's colours into class indices, as in mask=000000,ff0000.", _pairs
    )
    stack: Option[Pairs, dict[str, tuple[str, ...]]] = Option(
        IMAGES, "KEY=A,B,C", "Stack files as channels, in this order.", _stacks
    )
    resize: Option[str | int | Sequence[int] | None, int | tuple[int, int] | None] = Option(
        IMAGES, "HxW|SHORT_SIDE", "Resize images, masks and coordinates.", _size
    )
    source_pixels: NameList = Option(IMAGES, "FIELD", "Keep a field as it is, though the images move.", _names)
    filter: Text = Option(IMAGES, "NAME", "lanczos (the default), bicubic, bilinear or nearest.", _one_of(*FILTERS))
    mode: Text = Option(IMAGES, "RGB|L", "Make every image colour or grey, at its own bit depth.", _one_of("RGB", "L"))
    axes: TextByName = Option(IMAGES, "FIELD=AXES", "Name an image's axes, as in image=YXC or image=ZYX.", _axes)
    no_exif: Flag = Option(IMAGES, help="Do not turn images upright by their orientation tag.")
    upright: Flag = Option(IMAGES, help="Masks and coordinates fit the images once those are turned upright.")
    stored_values: Flag = Option(IMAGES, help="Keep packed, inverted and YCbCr values as the files store them.")
    keep_encoded: Flag = Option(IMAGES, help="Store each file's bytes, and decode when reading.")
    tile: Option[str | Sequence[int] | None, tuple[int, ...] | None] = Option(
        IMAGES, "SIZES", "Store images and masks in tiles of this shape, such as 1,512,512 for slices.", _tile
    )
    slices: Flag = Option(VOLUMES, help="Make each DICOM file a sample, instead of each series.")
    orient: Text = Option(
        VOLUMES, "RAS", "Flip and transpose volumes, so that x, y and z point this way.", _orientation
    )
    spacing: Option[str | Sequence[float] | None, tuple[float, ...] | None] = Option(
        VOLUMES, "Z,Y,X", "Resample volumes and their masks to voxels of this size.", _spacing
    )
    compression: Text = Option(RUN, "NAME", "none (the default), gzip, zstd or lz4.", _one_of(*COMPRESSIONS))
    shuffle: Number = Option(RUN, "SEED", "Store the samples in random order.")
    skip_bad: Flag = Option(RUN, help="Leave out samples with a bad image or label, and record which.")
    append: Flag = Option(RUN, help="Add to DEST, all or nothing.")
    overwrite: Flag = Option(RUN, help="Replace DEST once the new store is whole.")
    workers: Number = Option(RUN, "N", "Threads. By default, one for each core.")
    scheduler: Text = Option(RUN, "ADDRESS", "Convert on this Dask cluster.")
    executor: Option[Executor | None, Executor | None] = Option(
        help="Spreads the work over other machines, as Dask's `client.get_executor()` does."
    )

    def __post_init__(self) -> None:
        if self.keep_encoded:
            changes = ["resize", "stack", "orient", "spacing", "tile"]
            self.refuse(changes, "applies to pixels, and --keep-encoded stores each file as it is")
        if self.resize is None:
            self.refuse(["filter"], "says how to resize, so it needs --resize")
        if not self.image:
            self.refuse(["stack"] if self.mask_keys == self.mask else ["mask", "stack"], "needs --image NAME=PATTERN")
        if self.format in ("folders", "images", "pairs", "voc") and self.labels != "none":
            self.refuse(["labels"], f"does not apply to --format {self.format}, which reads no label file")
        if self.no_exif:
            self.refuse(["upright"], "and --no-exif exclude each other")
        if self.append:
            self.refuse(["overwrite"], "and --append exclude each other")
            self.refuse(["scheduler", "executor"], "builds a new store, and cannot --append")
        if self.executor is not None:
            self.refuse(["scheduler"], "and executor exclude each other")
        if (self.image.keys() or {"image"}) & self.mask.keys():
            raise UsageError("an image and a mask cannot have the same name")
        if self.workers is not None and not (isinstance(self.workers, Integral) and self.workers > 0):
            raise UsageError(f"--workers must be at least 1, not {self.workers!r}")
        if self.shuffle is not None and (isinstance(self.shuffle, bool) or not isinstance(self.shuffle, Integral)):
            raise UsageError(f"--shuffle takes a seed, such as 0, not {self.shuffle!r}")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise UsageError(f"--encoding {self.encoding} is not known; try cp1252, latin-1 or utf-16") from None

    @property
    def mask_keys(self) -> dict[str, str]:
        """The --mask values that are keys of the label file, as opposed to file patterns."""
        return {
            name: text
            for name, text in self.mask.items()
            if not re.search(r"[*{/\\]|::|\.(nii|nii\.gz|dcm)$", text, re.I)
            and os.path.splitext(text)[1].lower() not in SUFFIXES
        }

    @property
    def is_distributed(self) -> bool:
        return self.scheduler is not None or self.executor is not None

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """Raise if any of these options was given."""
        for name in names:
            if (value := getattr(self, name)) is not None and value is not False and value not in ((), {}):
                raise UsageError(f"--{name.replace('_', '-')} {reason}")


DECLARED: dict[str, Option[Any, Any]] = {name: each for name, each in vars(Options).items() if isinstance(each, Option)}


def signature_with_options(function: Callable[..., None], annotations: Mapping[str, Any]) -> inspect.Signature:
    """The function's signature, with a keyword for each of these options in place of its `**options`."""
    signature = inspect.signature(function)
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=DECLARED[name].default, annotation=annotation)
        for name, annotation in annotations.items()
    ]
    return signature.replace(parameters=[*list(signature.parameters.values())[:-1], *keywords])
