"""Safe, unique file names made from stored paths, which may be any text."""

import posixpath
import re
import unicodedata

MAX_PART_BYTES = 200  # File systems allow 255, and a suffix and a number may follow.
MAX_PATH_BYTES = 900  # Some systems allow 1,024 in all.

# What some system forbids or gives a meaning, and what a conversion passes over as hidden or takes for a store.
_UNSAFE = re.compile(r'[<>:"|?*]|^[. ]|[. ]$')
_SPECIAL = re.compile(
    r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|__MACOSX|@eaDir|\$RECYCLE\.BIN|.*\.(zarr|partial)", re.I | re.S
)


def safe_part(text: str) -> str:
    """Make text safe to use as one component of a path."""
    text = "".join(each if each.isprintable() or (each.isspace() and each > "\x9f") else "_" for each in text)
    text = _UNSAFE.sub("_", text.encode()[:MAX_PART_BYTES].decode(errors="ignore"))
    return f"_{text}_" if _SPECIAL.fullmatch(text) else text or "_"


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Names:
    """Gives out names inside a folder. No two are the same, even where letter case and Unicode form do not count."""

    def __init__(self, reserved: list[str]) -> None:
        self._files, self._folders = set(map(_key, reserved)), set[str]()
        self.changed, self.example = 0, ("", "")

    def nest(self, path: str, stem: str, suffix: str, sample: int) -> str:
        """A free name that keeps the path's folders. `stem` is `path` without its suffix."""
        parts = _parts(stem)
        folders = [""]
        for part in parts[:-1]:
            folder = posixpath.join(folders[-1], part)
            while _key(folder) in self._files:
                folder += "_"
            folders.append(folder)
        self._folders.update(map(_key, folders))
        name = self._reserve(posixpath.join(folders[-1], parts[-1]), suffix, sample)
        self._count(path, name, name != stem + suffix)
        return name

    def flat(self, path: str, stem: str, sample: int) -> str:
        """A stem without folders or dots, which one capture of a pattern can match."""
        wanted = re.sub("[/.]", "_", stem)
        name = self._reserve(safe_part("_".join(_parts(stem)).replace(".", "_")), "", sample)
        self._count(path, name, name != wanted)
        return name

    def _reserve(self, stem: str, suffix: str, sample: int) -> str:
        while (key := _key(stem + suffix)) in self._files or key in self._folders:
            stem += f"~{sample}"
        self._files.add(key)
        return stem + suffix

    def _count(self, path: str, name: str, is_changed: bool) -> None:
        if is_changed:
            self.changed, self.example = self.changed + 1, self.example if self.changed else (path, name)


def _parts(stem: str) -> list[str]:
    parts = [safe_part(part) for part in re.split(r"[/\\]", stem) if part not in ("", ".", "..")] or ["_"]
    return parts if len("/".join(parts).encode()) <= MAX_PATH_BYTES else parts[-1:]
