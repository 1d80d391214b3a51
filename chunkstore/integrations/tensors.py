"""Converting arrays to a framework's tensors without changing any value."""

import contextlib
import copy
import importlib
import math
import threading
import warnings
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from chunkstore.core import Array, DataError, Shape, UsageError, cast
from chunkstore.loading import TensorConverter


@runtime_checkable
class _Pinnable(Protocol):
    def pin_memory(self) -> Any: ...


@runtime_checkable
class _Movable(Protocol):
    def to(self, device: Any) -> Any: ...


def map_leaves(batch: Any, kind: Any, convert: Callable[[Any, str], Any], name: str = "batch") -> Any:
    """Convert each value of type `kind` in nested containers, which keep their types. `convert` also gets its name."""
    if isinstance(batch, kind):
        return convert(batch, name)
    if isinstance(batch, dict | Mapping):
        values = {key: map_leaves(value, kind, convert, str(key)) for key, value in batch.items()}
        return values if type(batch) is dict else _refill(batch, values)
    if isinstance(batch, list) and batch and isinstance(batch[0], str) and isinstance(batch[-1], str):
        return batch
    if isinstance(batch, list | tuple | MutableSequence):
        items = [map_leaves(item, kind, convert, name) for item in batch]
        return items if type(batch) is list else _refill(batch, items)
    return batch


def _refill(container: Any, values: dict[Any, Any] | list[Any]) -> Any:
    """A container of the same type with these values. A mutable one is copied, to keep its other attributes."""
    with contextlib.suppress(TypeError):
        if not isinstance(container, MutableMapping | MutableSequence):
            return type(container)(*values) if hasattr(container, "_fields") else type(container)(values)
        clone = copy.copy(container)
        for key, value in values.items() if isinstance(values, dict) else enumerate(values):
            clone[key] = value
        return clone
    return values


def import_framework(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"{module} cannot be imported ({error}); install it first") from None


def _is_bfloat16(array: Array) -> bool:
    return array.dtype.name == "bfloat16"


def _to_torch(array: Any, name: str) -> Any:
    import torch

    if array.dtype.kind not in "biufc":
        return _to_torch(array.view(np.int16), name).view(torch.bfloat16) if _is_bfloat16(array) else array
    array = _make_plain(array)
    owner: Any = array
    tensor = torch.from_numpy(array)
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if not (isinstance(owner, torch.Tensor) and array.flags.c_contiguous and array.size):
        return tensor
    # torch protects pinned memory during a copy only if the tensor uses the storage that torch allocated.
    offset, remainder = divmod(tensor.data_ptr() - owner.untyped_storage().data_ptr(), array.itemsize)
    if remainder:
        return tensor
    return tensor.new_empty(0).set_(owner.untyped_storage(), offset, tensor.shape, tensor.stride())


class TorchConverter(TensorConverter):
    """Makes torch tensors. CUDA starts only with the first pass, since a trainer may yet fork or choose a GPU."""

    def __init__(self, device: Any, pin_memory: bool) -> None:
        torch = import_framework("torch")
        try:
            self._device: Any = None if device is None else torch.device(device)
            self.copies_to_gpu = self._device is not None and self._device.type == "cuda"
            if self._device is not None and not self.copies_to_gpu:
                self._device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise UsageError(f"torch cannot use device {device!r}: {error}") from None
        gpus = torch.cuda.device_count() if self.copies_to_gpu or pin_memory else 0  # `is_available` would start CUDA.
        if self.copies_to_gpu and (self._device.index or 0) >= gpus:
            raise UsageError(f"torch cannot use device {device!r}: the number of GPUs that it sees is {gpus}")
        self._pins = gpus > 0
        if pin_memory and not self._pins:
            warnings.warn("pin_memory is set, but there is no GPU to pin memory for", stacklevel=4)
        self._gpu: int | None = None
        self._caller: int | None = None
        self._stream: Any = None

    def bind_to_pass(self) -> Self:
        if not self._pins:
            return self
        bound, index = copy.copy(self), self._device.index if self.copies_to_gpu else None
        bound._gpu = import_framework("torch").cuda.current_device() if index is None else index
        bound._caller, bound.allocator = threading.get_ident(), bound._allocate_pinned
        return bound

    def _on_own_gpu(self) -> Any:
        torch = import_framework("torch")
        # A new thread defaults to GPU 0, and leaving the `with` block would switch back and open a context there.
        if threading.get_ident() != self._caller:
            torch.cuda.set_device(self._gpu)
        return torch.cuda.device(self._gpu)

    def _allocate_pinned(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        torch = import_framework("torch")
        with self._on_own_gpu():
            memory = torch.empty(math.prod(shape) * dtype.itemsize, dtype=torch.uint8, pin_memory=True)
        return np.asarray(memory.numpy().view(dtype).reshape(shape))

    def in_worker(self, batch: Any) -> Any:
        batch = map_leaves(batch, np.ndarray | np.generic, _to_torch)
        if not self._pins:
            return batch
        with self._on_own_gpu():
            return map_leaves(
                batch, _Pinnable, lambda each, _: each.pin_memory() if getattr(each, "is_cpu", True) else each
            )

    def start_copy(self, batch: Any) -> Any:
        """Copy on a separate CUDA stream, so that it overlaps the caller's work on the previous batch."""
        torch = import_framework("torch")
        self._stream, gpu = self._stream or torch.cuda.Stream(self._gpu), torch.device("cuda", self._gpu)
        with self._on_own_gpu(), torch.cuda.stream(self._stream):
            return map_leaves(batch, torch.Tensor, lambda each, _: each.to(gpu, non_blocking=True))

    def in_caller(self, batch: Any) -> Any:
        if self._device is None:
            return batch
        torch = import_framework("torch")
        if not self.copies_to_gpu:
            return map_leaves(batch, _Movable, lambda each, _: _move(each, self._device))
        self._stream.synchronize()
        stream, gpu = torch.cuda.current_stream(self._gpu), torch.device("cuda", self._gpu)
        # Without this, a later copy could reuse the memory while the caller's stream still reads it.
        map_leaves(batch, torch.Tensor, lambda each, _: each.record_stream(stream))
        # A custom batch class with its own `to` moves only now, since `record_stream` cannot reach its tensors.
        return map_leaves(batch, _Movable, lambda each, _: each if torch.is_tensor(each) else _move(each, gpu))


def _move(value: _Movable, device: Any) -> Any:
    return value if (moved := value.to(device)) is None else moved


class CallerConverter(TensorConverter):
    """Makes tensors in the caller's thread, since TensorFlow, JAX and Paddle keep their settings by thread."""

    def __init__(self, module: str, device: Any) -> None:
        self.module, self._device = module, device
        import_framework(module)

    def in_caller(self, batch: Any) -> Any:
        return map_leaves(batch, np.ndarray | np.generic, self._convert)

    def _convert(self, array: Any, name: str) -> Any:
        if array.dtype.kind not in "biufc" and not _is_bfloat16(array):
            return array
        return _CALLER_FRAMEWORKS[self.module](import_framework(self.module), _make_plain(array), name, self._device)


def _to_tensorflow(tf: Any, array: Array, name: str, device: Any) -> Any:
    if device is None:
        return tf.convert_to_tensor(array)
    with tf.device(device):
        return tf.identity(array)


def _to_jax(jax: Any, array: Array, name: str, device: Any) -> Any:
    advice = 'call jax.config.update("jax_enable_x64", True), round floats with Cast, or leave the field out'
    array = _cast_exactly(array, jax.dtypes.canonicalize_dtype(array.dtype), f"JAX would change field {name!r}", advice)
    return jax.device_put(array, jax.devices(device)[0] if isinstance(device, str) else device)


def _to_paddle(paddle: Any, array: Array, name: str, device: Any) -> Any:
    if _is_bfloat16(array):
        return paddle.to_tensor(array.view(np.uint16), place=device)
    # Paddle would read uint16 as bfloat16, and has no wider unsigned type.
    dtype = np.dtype({"uint16": "int32", "uint32": "int64", "uint64": "int64"}.get(array.dtype.name, array.dtype))
    array = _cast_exactly(array, dtype, f"Paddle would change field {name!r}", "leave the field out with fields")
    return paddle.to_tensor(array, place=device)


def _make_plain(value: Any) -> Array:
    """Copy an array that is byte-swapped, reversed or read-only, since frameworks refuse those or warn."""
    array = np.asarray(value)
    if array.dtype.isnative and array.flags.writeable and min(array.strides, default=0) >= 0:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def _cast_exactly(array: Array, dtype: np.dtype[Any], problem: str, advice: str) -> Array:
    try:
        return cast(array, dtype)
    except DataError as error:
        raise DataError(f"{problem}: {error}; {advice}") from None


_CALLER_FRAMEWORKS = {"tensorflow": _to_tensorflow, "jax": _to_jax, "paddle": _to_paddle}


def make_converter(to: str, device: Any, pin_memory: bool) -> TensorConverter:
    if to == "torch":
        return TorchConverter(device, pin_memory)
    if to != "numpy" and to not in _CALLER_FRAMEWORKS:
        raise UsageError(f"to must be one of numpy, torch, {', '.join(_CALLER_FRAMEWORKS)}, not {to!r}")
    if to == "numpy" and device is not None:
        raise UsageError('numpy arrays have no device; pass to="torch" or another framework')
    if pin_memory:
        warnings.warn('pin_memory has an effect only with to="torch"', stacklevel=3)
    return TensorConverter() if to == "numpy" else CallerConverter(to, device)
