"""Adding context to an exception from a user's code, while keeping its type."""

import contextlib
import copyreg
import functools
import pickle
from typing import Any

from chunkstore.core.errors import ChunkstoreError, DataError


class _Wrapping(type):
    """The metaclass of generated error classes. It makes them picklable, which torch's workers need."""


@functools.cache
def _make_subclass(kind: Any) -> type[Exception]:
    return _Wrapping(kind.__name__, (kind, ChunkstoreError), {})  # type: ignore[return-value]


def _reduce(wrapping: _Wrapping) -> tuple[Any, ...]:
    for kind in wrapping.__mro__[1 : wrapping.__mro__.index(ChunkstoreError)]:
        with contextlib.suppress(pickle.PicklingError, AttributeError):  # A local class cannot be pickled either.
            pickle.dumps(kind)
            return _make_subclass, (kind,)
    return type, (DataError(),)


copyreg.pickle(_Wrapping, _reduce)


def with_context(error: Exception, where: str) -> Exception:
    """Prefix `where` to an error's message. As in torch, it keeps its type, so the caller's `except` catches it."""
    is_ours = isinstance(error, ChunkstoreError)
    message = f"{where}: {error}" if is_ours else f"{where}: {type(error).__name__}: {error}"
    try:
        kind: Any = type(error)
        both: Exception = (kind if is_ours else _make_subclass(kind))(message)
    except Exception:
        return DataError(message)
    return DataError(message) if isinstance(error, StopIteration) or where not in str(both) else both
