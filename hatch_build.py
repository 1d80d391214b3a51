"""Compiles the kernels while a wheel is built. An editable install puts them in the checkout.

ziglang brings clang and each system's C library as a wheel, so no compiler need be installed, and any machine can build
for any other: set CHUNKSTORE_PLATFORM to a key of `PLATFORMS`.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = Path("chunkstore/pixels")
ROOT = Path(__file__).parent

# By wheel tag: zig's target, and the suffix of a library.
PLATFORMS = {
    "manylinux2014_x86_64": ("x86_64-linux-gnu.2.17", ".so"),
    "manylinux2014_aarch64": ("aarch64-linux-gnu.2.17", ".so"),
    "musllinux_1_2_x86_64": ("x86_64-linux-musl", ".so"),
    "musllinux_1_2_aarch64": ("aarch64-linux-musl", ".so"),
    "macosx_11_0_x86_64": ("x86_64-macos.11.0", ".dylib"),
    "macosx_11_0_arm64": ("aarch64-macos.11.0", ".dylib"),
    "win_amd64": ("x86_64-windows-gnu", ".dll"),
    "win_arm64": ("aarch64-windows-gnu", ".dll"),
}
LEVELS = {"x86_64": ["x86_64_v2", "x86_64_v3", "x86_64_v4"], "aarch64": ["baseline"]}
# Vectors are only passed to functions that are inlined, so how a call would pass them does not matter.
FLAGS = [
    "-std=gnu11",
    "-O3",
    "-s",
    "-shared",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-Wno-psabi",
]
WARNINGS = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Wdouble-promotion", "-Wvla", "-Werror"]


def this_platform() -> str:
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(platform.machine().lower(), platform.machine().lower())
    linux = "linux-gnu" if platform.libc_ver()[0] == "glibc" else "linux-musl"
    system = {"linux": linux, "darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    for tag, (target, _) in PLATFORMS.items():
        if target.startswith(f"{machine}-{system}"):
            return tag
    raise RuntimeError(f"chunkstore runs on Linux, macOS and Windows, on x86-64 and ARM64; this is {machine}-{system}")


def compile_kernels(tag: str, folder: Path) -> list[Path]:
    target, suffix = PLATFORMS[tag]
    sources = sorted((ROOT / PACKAGE / "kernels").glob("*.c"))

    def compile_for(level: str) -> Path:
        library = folder / f"kernels-{level}{suffix}"
        options = ["-target", target, f"-mcpu={level}", *FLAGS, *WARNINGS, "-o", library]
        if "linux" in target:
            options.append("-rtlib=none")  # Or zig's own memcpy would stand in for the system's, which is faster.
        subprocess.run([sys.executable, "-m", "ziglang", "cc", *options, *sources, "-lm"], check=True)
        return library

    with ThreadPoolExecutor() as threads:
        return list(threads.map(compile_for, LEVELS[target.partition("-")[0]]))


def compile_into_checkout(tag: str) -> None:
    # A program that has the old library loaded would crash if that were overwritten, so it is replaced whole.
    with tempfile.TemporaryDirectory(dir=ROOT / PACKAGE) as folder:
        for library in compile_kernels(tag, Path(folder)):
            library.replace(ROOT / PACKAGE / library.name)


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        tag, self._folder = os.environ.get("CHUNKSTORE_PLATFORM") or this_platform(), Path(tempfile.mkdtemp())
        if version == "editable":
            compile_into_checkout(tag)
            return
        for library in compile_kernels(tag, self._folder):
            build_data["force_include"][str(library)] = (PACKAGE / library.name).as_posix()
        # ctypes loads them, so one wheel serves every Python.
        build_data.update(pure_python=False, tag=f"py3-none-{tag}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._folder)
