"""Passing on an error of a user's own code."""

import contextlib
import copyreg
import functools
import pickle
from typing import Any

from chunkstore.core.errors import ChunkstoreError, DataError


class _Wrapping(type):
    """The type of a class that is made here. torch's workers pickle an error's class, which no name would find."""


@functools.cache
def _also_ours(kind: Any) -> type[Exception]:
    return _Wrapping(kind.__name__, (kind, ChunkstoreError), {})  # type: ignore[return-value]


def _reduce(wrapping: _Wrapping) -> tuple[Any, ...]:
    for kind in wrapping.__mro__[1 : wrapping.__mro__.index(ChunkstoreError)]:
        with contextlib.suppress(pickle.PicklingError, AttributeError):  # A local class has no name either.
            pickle.dumps(kind)
            return _also_ours, (kind,)
    return type, (DataError(),)


copyreg.pickle(_Wrapping, _reduce)


def with_context(error: Exception, where: str) -> Exception:
    """As in torch, a function's own error keeps its type, so that the caller's `except` still catches it."""
    is_ours = isinstance(error, ChunkstoreError)
    message = f"{where}: {error}" if is_ours else f"{where}: {type(error).__name__}: {error}"
    try:
        kind: Any = type(error)
        both: Exception = (kind if is_ours else _also_ours(kind))(message)
    except Exception:
        return DataError(message)
    return DataError(message) if isinstance(error, StopIteration) or where not in str(both) else both
