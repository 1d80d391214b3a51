"""File-name patterns, which gather several files into one sample."""

import re
from collections.abc import Callable, Mapping, Sequence

from chunkstore.core import DataError, UsageError, itemize
from chunkstore.formats import ARRAY_FILE_SUFFIXES, DICOM_SUFFIXES
from converters.inputs import Entry, Tree, suffix_of
from converters.labels import Record
from converters.layouts.samples import ARRAY_MARK, Samples
from converters.options import Options

Captures = tuple[str, ...]


class Pattern:
    def __init__(self, field: str, text: str, stack: Mapping[str, Sequence[str]], prefix: str = "") -> None:
        self.field, self.text = field, text
        self.file, self.array = _file_and_array(text)
        self.literal_length = len(re.sub(r"\{[^{}]*\}|\*", "", self.file))
        self.names: list[str] = []
        parts = [re.escape(prefix)]
        for token in re.split(r"(\{[^{}]*\}|\*+)", self.file.replace("\\", "/").removeprefix("./").removesuffix("/")):
            if re.fullmatch(r"\{[^{}]+\}", token):
                if token[1:-1] in self.names:
                    parts.append(rf"(?:\{self.names.index(token[1:-1]) + 1})")
                else:
                    self.names.append(token[1:-1])
                    # A stacked capture matches only its values, so liver_7_0000 is case liver_7 and channel 0000.
                    values = "|".join(map(re.escape, stack.get(token[1:-1], ())))
                    parts.append(f"({values or '[^/]+?'})")
            elif "{" in token or "}" in token:
                raise UsageError(f"pattern {text!r} has a brace that is not part of a {{name}}")
            else:
                parts.append("[^/]*?" if token.startswith("*") else re.escape(token))
        self._expression = re.compile("".join(parts))
        stacked = [name for name in self.names if name in stack]
        if len(stacked) > 1:
            raise UsageError(f"pattern {text!r} can be stacked along one capture, not {itemize(stacked)}")
        self.stacked = stacked[0] if stacked else None
        self.layers = tuple(stack[self.stacked]) if self.stacked else ("",)
        self.keys = [name for name in self.names if name != self.stacked]

    def matches(self, path: str) -> bool:
        return bool(self._expression.fullmatch(path)) and (suffix_of(path) in ARRAY_FILE_SUFFIXES) == bool(self.array)

    def capture(self, paths: Sequence[str], keys: Sequence[str]) -> set[Captures]:
        """The values that these keys take in the paths that match. A key that the pattern lacks is empty."""
        matches = filter(None, map(self._expression.fullmatch, paths))
        found = (dict(zip(self.names, match.groups(), strict=True)) for match in matches)
        return {tuple(captures.get(key, "") for key in keys) for captures in found}

    def find(self, tree: Tree, images: list[str]) -> dict[Captures, dict[str, str]]:
        """The matching files, by their captures and then by their layer."""
        found: dict[Captures, dict[str, str]] = {}
        for path in images:
            if not (match := self._expression.fullmatch(path)) or not self.matches(path):
                continue
            captures = dict(zip(self.names, match.groups(), strict=True))
            layer = captures.get(self.stacked or "", "")
            layers = found.setdefault(tuple(captures[key] for key in self.keys), {})
            if layers.setdefault(layer, path) != path:
                advice = ", or match the folder of a DICOM series" if suffix_of(path) in {"", *DICOM_SUFFIXES} else ""
                raise DataError(
                    f"{Entry(tree, layers[layer])} and {Entry(tree, path)} both match {self.text!r} with the "
                    f"same captures; capture what differs with a {{name}}{advice}"
                )
        if not found:
            values = f" with {self.stacked} among {itemize(self.layers)}" if self.stacked else ""
            raise DataError(f"no file under {tree} matches {self.text!r}{values}; it has {itemize(images[:3])}")
        return found


def _file_and_array(text: str) -> tuple[str, str]:
    """Split `file.h5::array` into the file and `::array`. The second part is empty for a plain file."""
    file, mark, array = text.rpartition(ARRAY_MARK)
    if suffix_of(file) in ARRAY_FILE_SUFFIXES and array.strip("/") and not re.search("[{}*]", array):
        return file, mark + array
    if ARRAY_FILE_SUFFIXES & {suffix_of(file), suffix_of(text)}:
        raise UsageError(f"pattern {text!r} must end in the name of one array, as in '{file or text}::raw'")
    return text, ""


def patterns_of(options: Options, prefix: str = "") -> list[Pattern]:
    masks = {field: text for field, text in options.mask.items() if field not in options.mask_keys}
    return [Pattern(field, text, options.stack, prefix) for field, text in (options.image | masks).items()]


def gather_sets(
    tree: Tree, images: list[str], patterns: list[Pattern], into: Samples, files_of: Callable[[str], Sequence[str]]
) -> dict[Entry, Record]:
    """Group files into samples in `into.sets`. Returns each complete sample's captures by its first file, in order.

    `files_of` gives the names that an image stands for, which for a series are several. A mask that --drop names only
    keeps its files from being taken for images.
    """
    options = into.options
    dropped = [each for each in patterns if each.field in options.drop and each.field not in options.image]
    patterns = [each for each in patterns if each not in dropped]
    into.roles = {each.field: "image" if each.field in options.image else "mask" for each in patterns}
    first = patterns[0]
    if unused := options.stack.keys() - {pattern.stacked for pattern in patterns}:
        raise UsageError(f"--stack {min(unused)} needs {{{min(unused)}}} in a pattern")
    for pattern in patterns:
        if extra := set(pattern.keys) - set(first.keys):
            raise UsageError(
                f"pattern {pattern.text!r} captures {{{min(extra)}}}, which {first.text!r} does not; use * or --stack"
            )
    found = []
    for pattern in patterns:  # A file belongs to the most specific pattern, so {name}.png skips a_mask.png.
        closer = [each for each in (*patterns, *dropped) if each.literal_length > pattern.literal_length]
        found.append(pattern.find(tree, [name for name in images if not any(each.matches(name) for each in closer)]))
    sets, claimed = {}, set[str]()
    for values, own in found[0].items():
        captures = dict(zip(first.keys, values, strict=True))
        files, lacking = {}, []
        for pattern, by_captures in zip(patterns, found, strict=True):
            layers = by_captures.get(tuple(captures[key] for key in pattern.keys), {})
            claimed.update(layers.values())
            names = (name for layer in pattern.layers for name in files_of(layers.get(layer, "")))
            files[pattern.field] = tuple(name + pattern.array for name in names)
            lacking += [
                f"{pattern.field} with {pattern.stacked} {layer}" if layer else pattern.field
                for layer in pattern.layers
                if layer not in layers
            ]
        if lacking:
            path, described = min(own.values()), ", ".join(f"{key} {value}" for key, value in captures.items())
            into.reject(path, f"its set ({described}) has no {itemize(lacking)}", Entry(tree, path))
        else:
            sets[own[first.layers[0]]] = captures | {each.field: None for each in dropped}, files  # So --drop finds it.
    matched = {path for by_captures in found for layers in by_captures.values() for path in layers.values()}
    for path in sorted(matched - claimed):
        into.reject(path, f"no {first.field} has the same captures", Entry(tree, path))
    if not options.mask_keys:
        into.note_left_out([Entry(tree, path) for path in images if path not in matched], "that no pattern takes")
    ordered = {Entry(tree, path): sets[path] for path in sorted(sets, key=lambda path: path.split("/"))}
    into.sets |= {file: files for file, (_, files) in ordered.items()}
    return {file: captures for file, (captures, _) in ordered.items()}
