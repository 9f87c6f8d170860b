"""`Trainer`: the stock one, which also takes tarfold's loaders as its datasets."""

import copy
import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch
import transformers

from tarfold.loader.dataset import Dataset, view_of
from tarfold.loader.devices import Transfer
from tarfold.loader.devices.nested import with_tensors
from tarfold.loader.huggingface import steps
from tarfold.loader.huggingface.gathering import Gathering
from tarfold.loader.huggingface.inputs import LABELS, AsInputs, Inputs
from tarfold.loader.huggingface.packing import Packing
from tarfold.loader.huggingface.padding import padded_tokens
from tarfold.loader.huggingface.prepared import Prepared
from tarfold.loader.huggingface.resuming import resume_with
from tarfold.loader.huggingface.steps import replaced
from tarfold.loader.huggingface.wrapping import still_to_wrap
from tarfold.loader.loader import Loader
from tarfold.loader.views.packed import PackedView
from tarfold.loader.views.view import SingleView
from tarfold.shards.errors import UsageError

#: Where a checkpoint's trainer_state.json has the loader's state.
_STATE = "tarfold"


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """Takes a `Loader` wherever the stock Trainer takes a dataset.

    >>> Trainer(model, args, train_dataset=loader, eval_dataset=val_loader).train()

    `__label__` arrives as `labels` where a batch has none, keys that the model does not take are
    left out, and padding counts in no loss or metric. The batch sizes are the loaders' own.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._empty_steps = steps.EmptySteps()
        self.add_callback(self._empty_steps)
        self.add_callback(_SameOrder())

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Loader):
            _warn_of_packed_view(self.train_dataset)
            return super().get_train_dataloader()
        if self.args.auto_find_batch_size:
            raise UsageError("auto_find_batch_size cannot change a Loader's batch size")
        if getattr(getattr(self.accelerator, "parallelism_config", None), "sp_size", 1) > 1:
            raise UsageError(
                "sequence parallelism deals the batches out anew, which a Loader cannot follow",
                fix="context parallelism: cp_size in place of sp_size",
            )
        return _Feed(self, self.train_dataset)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        loader = self.eval_dataset if eval_dataset is None else eval_dataset
        loader = self.eval_dataset[loader] if isinstance(loader, str) else loader
        if not isinstance(loader, Loader):
            _warn_of_packed_view(loader)
            return super().get_eval_dataloader(eval_dataset)
        _warn_unless_each_once(loader)
        return _Feed(self, loader)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Loader):
            _warn_of_packed_view(test_dataset)
            return super().get_test_dataloader(test_dataset)
        if (sampling := test_dataset._sampling).shuffle or sampling.bucket:
            raise UsageError(
                "predictions would not be in the order of the samples, and have no index",
                fix="a loader without shuffle or bucket",
            )
        _warn_unless_each_once(test_dataset)
        if sampling.is_mix and not sampling.is_drawn:
            warnings.warn(
                "a mix interleaves its views, so the predictions line up with none of them. "
                "Predict on each view by itself",
                stacklevel=3,
            )
        feed = _Feed(self, test_dataset)
        feed.predicts = True
        return feed

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, _Feed):
            return super().get_resumed_dataloader(dataloader, num_batches)
        return dataloader.skipping(num_batches)

    def get_total_train_batch_size(self, args: Any) -> Any:
        if not isinstance(self.train_dataset, Loader):
            return super().get_total_train_batch_size(args)
        return self.train_dataset._schedule().global_batch * args.gradient_accumulation_steps

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        batches, items = super().get_batch_samples(*args, **kwargs)
        if batches and isinstance(batches[0], Inputs):
            own = torch.tensor([[one.real for one in batches]], dtype=torch.float32)
            real = self.accelerator.gather(own.to(self.args.device))
            for inputs, weight in zip(batches, self._weights(real, items), strict=True):
                inputs.weight = weight
            # Only a rank that has no sample waits for the device to say what the others have.
            self._empty_steps.is_empty = not own.any() and not real.any()
        return batches, items

    def _weights(self, real: torch.Tensor, items: Any) -> torch.Tensor:
        """Weigh this rank's losses, given the step's real samples by rank and by batch."""
        rank = self.accelerator.process_index
        is_scaled = getattr(self, "loss_is_scaled_for_ga", None)
        if is_scaled is None:
            is_scaled = items is not None or self.compute_loss_func is not None
        if not is_scaled:
            return steps.sample_weights(real, rank) * steps.accumulation_weight(real)
        if items is None:
            return steps.sample_weights(real, rank)
        # The loss is a sum over the count of the step's items: those of all ranks, or of this one.
        if self.args.average_tokens_across_devices:
            return real[rank].sign()
        return real[rank].sign() * steps.sample_weights(real.sum(1, keepdim=True), rank)

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: Any) -> Any:
        return super()._get_num_items_in_batch(list(map(_countable, batch_samples)), device)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        if not isinstance(inputs, Inputs) or inputs.weight is None:
            return super().training_step(model, inputs, num_items_in_batch)
        compute_loss, weight = self.compute_loss, inputs.weight

        def weighed(*args: Any, **kwargs: Any) -> Any:
            return compute_loss(*args, **kwargs) * weight

        with replaced(self, "compute_loss", weighed):
            if inputs.real:
                return super().training_step(model, inputs, num_items_in_batch)
            # DeepSpeed takes its optimizer's step as part of the backward pass.
            if not (self._empty_steps.is_empty and self.is_deepspeed_enabled):
                items = None if num_items_in_batch is None else num_items_in_batch.clamp(min=1)
                with steps.leaving_no_trace(model, self.args.device):
                    super().training_step(model, inputs, items)
        return torch.zeros_like(weight)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        with still_to_wrap(self.accelerator, self.model):
            if isinstance(dataloader, _Feed):
                return self._evaluate_real_samples(dataloader, *args, **kwargs)
            return super().evaluation_loop(dataloader, *args, **kwargs)

    def _evaluate_real_samples(self, dataloader: "_Feed", *args: Any, **kwargs: Any) -> Any:
        prediction_step, taken = self.prediction_step, list[Gathering]()

        def step(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            if not isinstance(inputs, Inputs) or inputs.real is None:
                return prediction_step(model, inputs, *args, **kwargs)
            taken.append(gathering := Gathering(self.accelerator, dataloader.size, inputs.real))
            self.gather_function = gathering.gather
            items = self._get_num_items_in_batch([inputs], self.args.device)
            loss, predictions, labels = prediction_step(model, inputs, *args, **kwargs)
            loss = None if loss is None else gathering.loss(loss, items)
            return loss, predictions, gathering.labels(labels)

        with ExitStack() as stack:
            # Each rank's loss must be its own mean.
            stack.enter_context(replaced(self.args, "average_tokens_across_devices", False))
            stack.enter_context(replaced(self, "gather_function", None))
            stack.enter_context(replaced(self, "prediction_step", step))
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        if output.predictions is None or not dataloader.predicts:
            return output
        if masked := dataloader.count_samples() - sum(one.count for one in taken):
            warnings.warn(
                f"{masked:,} masked samples have no prediction, so the rows do not line up with "
                "the view's. Leave those samples out with ds.select",
                stacklevel=4,
            )
        return output


class _Feed(Prepared):
    """A loader's batches as a model's inputs."""

    def __init__(self, trainer: Trainer, loader: Loader) -> None:
        super().__init__(trainer.accelerator, loader)
        collator = trainer.data_collator
        if not (
            collator is transformers.default_data_collator
            or type(collator) is transformers.DataCollatorWithPadding
        ):
            warnings.warn(
                "data_collator is not called, since a Loader makes its own batches. "
                "Do its work in Loader(batch_transform=...)",
                stacklevel=2,
            )
        trainer._set_signature_columns_if_needed()
        # These two are for the stock collator, which renames them.
        self._takes = frozenset(trainer._signature_columns) - {"label", "label_ids"}
        self._keys = self._takes | {"labels"} if trainer.compute_loss_func else self._takes
        self._keeps_all = not trainer.args.remove_unused_columns
        self.size, view = loader._batch_size, loader._sampling.view.components[0]
        packed = view.packed[0].key if isinstance(view, PackedView) else None
        self._packing = Packing.of(packed, trainer.model, self._takes)
        self._padded = () if packed else padded_tokens(loader._batcher.specs.values())
        self._replaces_labels = any(map(_has_stale_labels, loader._sampling.view.components))
        if self._replaces_labels and any(loader._transforms):
            self._replaces_labels = False
            warnings.warn(
                f"the model gets any {LABELS!r} that the transform returns, and then not the own "
                "__label__; leave the stored one out with features=[...]",
                stacklevel=2,
            )
        #: The step at which a pass begins. The Trainer counts them, and not the loader.
        self.first = 0
        #: Whether the caller gets a row for each sample, and not only metrics.
        self.predicts = False

    def __iter__(self) -> Iterator[Any]:
        return self.batches_from(self.first)

    def count_samples(self) -> int:
        """Count an epoch's samples on all ranks, with those that will be masked."""
        schedule = self._loader._schedule()
        padding = -schedule.remainder % schedule.global_batch
        return schedule.steps * schedule.global_batch - padding

    def skipping(self, num_batches: int) -> "_Feed":
        """Return a copy whose passes begin after so many batches."""
        resumed = copy.copy(self)
        resumed.first = num_batches
        return resumed

    def _transfer(self) -> Transfer:
        keys = None if self._keeps_all else self._keys
        then = super()._transfer()
        return AsInputs(keys, self._takes, then, self._packing, self._padded, self._replaces_labels)


resume_with(_Feed, _Feed.skipping)


class _SameOrder(transformers.TrainerCallback):  # type: ignore[misc]
    """Refuses to resume with a loader in which the Trainer's count of steps means other samples."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not isinstance(feed := kwargs.get("train_dataloader"), _Feed):
            return
        if _STATE in state.stateful_callbacks and not args.ignore_data_skip:
            feed.load_state_dict(state.stateful_callbacks[_STATE])
        state.stateful_callbacks[_STATE] = feed.state_dict()
        # Some versions tell the epoch only to a loader that skips nothing.
        feed.set_epoch(state.global_step // math.ceil(len(feed) / args.gradient_accumulation_steps))


def _countable(inputs: Any) -> Any:
    """Hide the rows of a batch that has no real sample from the count of tokens."""
    if isinstance(inputs, Inputs) and inputs.real == 0:
        return with_tensors(inputs, lambda tensor: tensor[:0] if tensor.ndim else tensor)
    return inputs


def _warn_of_packed_view(dataset: Any) -> None:
    if isinstance(dataset, Dataset) and isinstance(view_of(dataset), PackedView):
        warnings.warn(
            "packed sequences attend to each other, since the Trainer has the view itself. "
            "Give it Loader(view, batch_size)",
            stacklevel=3,
        )


def _has_stale_labels(view: SingleView) -> bool:
    """Say whether its feature "labels" is the stored label, which an own one has replaced."""
    reader = view.selection.reader
    stored = reader.originals.get(LABELS)
    return bool(view.has_own_label and stored and stored.name == reader.stored.manifest.label)


def _warn_unless_each_once(loader: Loader) -> None:
    sampling, size = loader._sampling, loader._schedule().global_batch
    if sampling.is_drawn or (sampling.drop_last and sampling.samples % size):
        warnings.warn(
            "this loader does not give each sample once, so the metrics will not count each once. "
            "Evaluate on one without shuffle, balance, weights, steps or drop_last",
            stacklevel=4,
        )
