"""A callback that keeps loaders in step with Lightning's epochs and checkpoints.

Every `Trainer` gets it through an entry point. Lightning restores a loader only from some checkpoints, and only if
nothing has set the loader up earlier, as `estimated_stepping_batches` does. It also calls `iter()` before any hook.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol, runtime_checkable

from chunkstore.core import UsageError
from chunkstore.integrations.tensors import import_framework, map_leaves
from chunkstore.integrations.torch_data import TorchBridge
from chunkstore.loading import EpochPosition, Stream

CHECKPOINT_KEY = "chunkstore_next_epochs"


@runtime_checkable
class _Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any) -> Any: ...


def _find_streams(loaders: Any) -> dict[int, Stream]:
    """The streams of chunkstore's loaders, by their index among the states that Lightning saves."""
    found: list[Any] = []
    map_leaves(loaders, _Stateful, lambda loader, _: found.append(getattr(loader, "_stream", None)))
    return {slot: stream for slot, stream in enumerate(found) if isinstance(stream, Stream)}


class LightningEpochs:
    def __init__(self, package: str) -> None:
        self._package = package
        self._saved_states: list[Mapping[str, Any]] = []
        self._next_epochs: dict[int, int] = {}  # For each loader, the epoch to use in Lightning's next epoch.
        self._resumes_within_epoch = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _make_callback, (self._package,), vars(self)

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        self._saved_states, self._next_epochs = [], {}
        # The user's callbacks may peek at a loader, or choose its epoch, so they come later.
        trainer.callbacks = [self, *(each for each in trainer.callbacks if each is not self)]

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if self._next_epochs:
            checkpoint[CHECKPOINT_KEY] = dict(self._next_epochs)

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        loop = checkpoint.get("loops", {}).get("fit_loop", {})
        self._saved_states = loop.get("state_dict", {}).get("combined_loader", [])
        self._next_epochs = dict(checkpoint.get(CHECKPOINT_KEY, {}))

    def on_train_start(self, trainer: Any, module: Any) -> None:
        map_leaves(trainer.train_dataloader, import_framework("torch.utils.data").DataLoader, _trust_count)
        states, self._saved_states = self._saved_states, []
        loop, is_over = trainer.fit_loop, trainer.is_last_batch
        moves_on = not loop.restarting or (is_over and loop.epoch_loop.restarted_on_train_batch_end)
        self._resumes_within_epoch = bool(states) and not moves_on
        if states and _find_streams(trainer.train_dataloader):
            loop.setup_data()  # Reload now if one is due, or it would come after our last hook.
        for slot, stream in _find_streams(trainer.train_dataloader).items():
            sampler = stream.sampling.sampler
            if self._resumes_within_epoch and sampler is not None and not hasattr(sampler.source, "__len__"):
                raise UsageError(
                    "Lightning reads ahead of a sampler that has no length, so it would resume at the wrong batch; "
                    "give the sampler a __len__, or resume from the end of an epoch"
                )
            if not _take_control(stream, trainer):
                continue
            if slot >= len(states) or "fingerprint" not in states[slot]:
                stream.cursor.set_epoch(self._next_epochs.setdefault(slot, _first_epoch(stream, trainer)))
                continue
            state = states[slot]
            next_epoch = self._next_epochs.setdefault(slot, state["epoch"] + (state["position"] > 0))
            if moves_on:
                stream.cursor.choose(EpochPosition(next_epoch))
            elif is_over:  # Lightning only closes the epoch, but would train on any batch that it got.
                end = stream.view.length if stream.sampling.sampler is None else len(stream)
                stream.cursor.choose(EpochPosition(state["epoch"], end))
            else:
                stream.cursor.restore(state)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        for slot, stream in _find_streams(trainer.train_dataloader).items():
            if not self._resumes_within_epoch and _take_control(stream, trainer) and not stream.cursor.is_explicit:
                stream.cursor.choose(EpochPosition(self._next_epochs.get(slot, _first_epoch(stream, trainer))))

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        if index == 0:  # By now, the user's hooks can no longer choose another epoch.
            streams = _find_streams(trainer.train_dataloader)
            self._next_epochs = {slot: stream.cursor.start.epoch + 1 for slot, stream in streams.items()}

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self._resumes_within_epoch = False

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        _set_shuffled_epochs(trainer.val_dataloaders, trainer)

    def on_test_start(self, trainer: Any, module: Any) -> None:
        _set_shuffled_epochs(trainer.test_dataloaders, trainer)

    def on_predict_start(self, trainer: Any, module: Any) -> None:
        _set_shuffled_epochs(trainer.predict_dataloaders, trainer)


def _trust_count(loader: Any, name: str) -> None:
    if isinstance(loader.dataset, TorchBridge):
        loader.dataset.has_trainer = True


def _take_control(stream: Stream, trainer: Any) -> bool:
    """Take charge of a loader's epochs. False if Lightning has read ahead, as it does where there is no length."""
    stream.cursor.is_managed = True
    if (sampler := stream.sampling.sampler) is not None:
        sampler.set_epoch(trainer.current_epoch)
    return sampler is None or hasattr(sampler.source, "__len__") or stream.cursor.batches != 1


def _first_epoch(stream: Stream, trainer: Any) -> int:
    count: int = trainer.current_epoch
    if stream.cursor.is_explicit:
        return stream.cursor.start.epoch
    # Ranks agree only on the trainer's count. A single rank skips the epoch that the trial `iter()` began.
    return count if trainer.world_size > 1 else max(count + 1, stream.cursor.next_epoch)


def _set_shuffled_epochs(loaders: Any, trainer: Any) -> None:
    """Set the epoch of shuffled loaders, which on several ranks would refuse to restart after `limit_val_batches`."""
    for stream in _find_streams(loaders).values():
        if stream.sampling.is_shuffled and stream.ranks.size > 1 and not stream.cursor.is_explicit:
            stream.cursor.is_managed = True
            stream.cursor.choose(EpochPosition(trainer.current_epoch))


def _make_callback(package: str) -> Any:
    """Lightning comes as two packages, each with a `Callback` of its own."""
    return type("LightningEpochs", (LightningEpochs, import_framework(package).Callback), {})(package)


for_lightning = partial(_make_callback, "lightning.pytorch")
for_pytorch_lightning = partial(_make_callback, "pytorch_lightning")
