"""Loading the compiled kernels that suit this processor, and calling them without the GIL."""

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.core import Array, DamageError, UsageError

LEVEL_VARIABLE = "CHUNKSTORE_CPU_LEVEL"
SUFFIX = {"darwin": ".dylib", "win32": ".dll"}.get(sys.platform, ".so")

# The bits of `cpu_features` that each level of x86-64 needs. v2 is not checked, since numpy needs it too.
_AVX2 = (0x38C01000, 0x128, 0x6)  # FMA, MOVBE, XSAVE, AVX and F16C; BMI1, AVX2 and BMI2; the wide registers.
_AVX512 = (_AVX2[0], _AVX2[1] | 0xD0030000, 0xE6)  # F, DQ, CD, BW and VL.
_X86_LEVELS = {"x86_64_v2": (0, 0, 0), "x86_64_v3": _AVX2, "x86_64_v4": _AVX512}

_ERRORS = {
    -1: (MemoryError, "there is too little memory to work on these images"),
    -2: (RuntimeError, "a piece of an image lies outside its buffer; please report this as a fault of chunkstore's"),
    -3: (DamageError, "a JPEG file does not match its index"),
}


def _path(level: str) -> Path:
    return Path(__file__).with_name(f"kernels-{level}{SUFFIX}")


def cpu_levels() -> list[str]:
    """The builds that this processor can run, the fastest last."""
    if _path("baseline").exists():
        return ["baseline"]
    if not _path("x86_64_v2").exists():
        raise ImportError("chunkstore's kernels are not built; install it with pip, as in `pip install -e .`")
    features = (ctypes.c_uint32 * 3)()
    ctypes.CDLL(str(_path("x86_64_v2"))).cpu_features(features)
    return [
        level
        for level, needs in _X86_LEVELS.items()
        if all(has & bits == bits for has, bits in zip(features, needs, strict=True))
    ]


@functools.cache
def _kernel(name: str, arguments: int) -> Any:
    levels = cpu_levels()
    if (level := os.environ.get(LEVEL_VARIABLE, levels[-1])) not in levels:
        raise UsageError(f"{LEVEL_VARIABLE} is {level!r}, and this processor runs {', '.join(levels)}")
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arguments)
    return signature((name, ctypes.CDLL(str(_path(level)))))


def address_of(array: Array) -> int:
    return array.ctypes.data


def call(name: str, *arguments: int | Array) -> int:
    """Call a kernel. Each argument is a 64-bit integer, or an array that is passed by its address."""
    held = [np.ascontiguousarray(each) if isinstance(each, np.ndarray) else each for each in arguments]
    numbers = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in held]
    result: int = _kernel(name, len(held))(*numbers)
    if result < 0:
        kind, message = _ERRORS[result]
        raise kind(message)
    return result
