"""Handing arrays to a framework without changing a value."""

import importlib
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from chunkstore.core import Array, DataError, UsageError, cast


def map_leaves(batch: Any, kind: Any, convert: Callable[[Any, str], Any], name: str = "batch") -> Any:
    """Convert each value of type `kind` in nested dicts, lists and tuples. `convert` also gets the field's name."""
    if isinstance(batch, kind):
        return convert(batch, name)
    if isinstance(batch, dict):
        return {key: map_leaves(value, kind, convert, str(key)) for key, value in batch.items()}
    if isinstance(batch, list) and batch and isinstance(batch[0], str) and isinstance(batch[-1], str):
        return batch
    if isinstance(batch, list | tuple):
        items = [map_leaves(item, kind, convert, name) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    return batch


def imported(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"{module} cannot be imported ({error}); install it first") from None


class HandOff:
    """Leaves numpy arrays as they are."""

    def __init__(self, device: Any, pin_memory: bool) -> None:
        self._device = device
        if pin_memory:
            warnings.warn('pin_memory has an effect only with to="torch"', stacklevel=4)

    def in_worker(self, batch: Any) -> Any:
        return batch

    def in_caller(self, batch: Any) -> Any:
        return batch


class _Torch(HandOff):
    def __init__(self, device: Any, pin_memory: bool) -> None:
        torch = imported("torch")
        try:
            self._device = None if device is None else torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise UsageError(f"torch cannot use device {device!r}: {error}") from None
        self._to_gpu = self._device is not None and self._device.type == "cuda"
        self._pins = self._to_gpu or (pin_memory and torch.cuda.is_available())
        if pin_memory and not self._pins:
            warnings.warn("pin_memory is set, but there is no GPU to pin memory for", stacklevel=4)
        # A new thread starts on the first GPU, and pinning there would open a context on it in every rank.
        self._gpu = self._device if self._to_gpu else torch.cuda.current_device() if self._pins else None
        self._streams: dict[int, Any] = {}

    def in_worker(self, batch: Any) -> Any:
        import torch

        def tensor(array: Any, name: str) -> Any:
            return torch.from_numpy(_plain(array)) if array.dtype.kind in "biufc" else array

        batch = map_leaves(batch, np.ndarray | np.generic, tensor)
        if self._pins:
            with torch.cuda.device(self._gpu):
                batch = map_leaves(batch, torch.Tensor, lambda each, _: each.pin_memory() if each.is_cpu else each)
        if not self._to_gpu:
            return (
                batch
                if self._device is None
                else map_leaves(batch, torch.Tensor, lambda each, _: each.to(self._device))
            )
        # On a stream of its own, the copy overlaps the caller's computation, and only this thread waits for it.
        if (stream := self._streams.get(threading.get_ident())) is None:
            stream = self._streams[threading.get_ident()] = imported("torch.cuda").Stream(self._device)
        with torch.cuda.stream(stream):
            batch = map_leaves(batch, torch.Tensor, lambda each, _: each.to(self._device, non_blocking=True))
        stream.synchronize()
        return batch

    def in_caller(self, batch: Any) -> Any:
        if self._to_gpu:
            import torch

            # Or the memory could be given to a later copy while the caller's stream still reads it.
            map_leaves(batch, torch.Tensor, lambda each, _: each.record_stream(torch.cuda.current_stream(self._device)))
        return batch


class _Converting(HandOff):
    """These frameworks keep their settings by thread, so tensors are made in the caller's."""

    module: str

    def __init__(self, device: Any, pin_memory: bool) -> None:
        super().__init__(device, pin_memory)
        imported(self.module)

    def _tensor(self, array: Array, name: str) -> Any:
        raise NotImplementedError

    def in_caller(self, batch: Any) -> Any:
        def tensor(array: Any, name: str) -> Any:
            return self._tensor(_plain(array), name) if array.dtype.kind in "biufc" else array

        return map_leaves(batch, np.ndarray | np.generic, tensor)


class _TensorFlow(_Converting):
    module = "tensorflow"

    def _tensor(self, array: Array, name: str) -> Any:
        tf = imported(self.module)
        if self._device is None:
            return tf.convert_to_tensor(array)
        with tf.device(self._device):
            return tf.identity(array)


class _Jax(_Converting):
    module = "jax"

    def _tensor(self, array: Array, name: str) -> Any:
        jax = imported(self.module)
        advice = (
            'call jax.config.update("jax_enable_x64", True), round floats with a Cast transform, or leave the field out'
        )
        array = _narrowed(array, jax.dtypes.canonicalize_dtype(array.dtype), f"JAX would change field {name!r}", advice)
        return jax.device_put(array, jax.devices(self._device)[0] if isinstance(self._device, str) else self._device)


class _Paddle(_Converting):
    module = "paddle"

    def _tensor(self, array: Array, name: str) -> Any:
        # Paddle would read uint16 as bfloat16, and has no wider unsigned type.
        dtype = np.dtype({"uint16": "int32", "uint32": "int64", "uint64": "int64"}.get(array.dtype.name, array.dtype))
        array = _narrowed(array, dtype, f"Paddle would change field {name!r}", "leave the field out with fields")
        return imported(self.module).to_tensor(array, place=self._device)


def _plain(value: Any) -> Array:
    """Frameworks refuse, or warn of, other byte orders, negative strides and read-only memory."""
    array = np.asarray(value)
    if array.dtype.isnative and array.flags.writeable and min(array.strides, default=0) >= 0:
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def _narrowed(array: Array, dtype: np.dtype[Any], problem: str, advice: str) -> Array:
    try:
        return cast(array, dtype)
    except DataError as error:
        raise DataError(f"{problem}: {error}; {advice}") from None


_FRAMEWORKS = {"numpy": HandOff, "torch": _Torch, "tensorflow": _TensorFlow, "jax": _Jax, "paddle": _Paddle}


def hand_off(to: str, device: Any, pin_memory: bool) -> HandOff:
    if to not in _FRAMEWORKS:
        raise UsageError(f"to must be one of {', '.join(_FRAMEWORKS)}, not {to!r}")
    if to == "numpy" and device is not None:
        raise UsageError('numpy arrays have no device; pass to="torch" or another framework')
    return _FRAMEWORKS[to](device, pin_memory)
