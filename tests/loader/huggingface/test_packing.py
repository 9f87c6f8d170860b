"""Each sequence of a packed row gets the logits that it has alone."""

import re
import runpy
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from tarfold.loader import Dataset, Loader, Pad

from support import make_dataset
from support.ranks import on_ranks

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    """Lists of tokens under two names, with positions as if each had been packed from two."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("texts")
    lists = [rng.integers(1, 30, rng.integers(5, 8)) for _ in range(8)]
    places = [np.r_[:3, : len(one) - 3] for one in lists]
    records = [
        {"input_ids": one, "tokens": one, "position_ids": own}
        for one, own in zip(lists, places, strict=True)
    ]
    make_dataset(folder, records)
    return folder / "out"


def tiny(name="llama"):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 30}
    config = transformers.AutoConfig.for_model(
        name, intermediate_size=8, initializer_range=0.5, **sizes
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def inputs_for(model, view, out, transform=None):
    import transformers

    from tarfold.loader.huggingface import Trainer

    arguments = transformers.TrainingArguments(out, use_cpu=True, report_to=[])
    loader = Loader(view, 2, batch_transform=transform, threads=0)
    trainer = Trainer(model, arguments, train_dataset=loader)
    model.config.use_cache = True
    return next(iter(trainer.get_train_dataloader()))


def is_apart(model, inputs, positions):
    """Compare with a model of the same weights that sees one sequence at a time."""
    ids, logits = inputs["input_ids"].ravel(), model(**inputs).logits.flatten(0, 1)
    edges = [*(positions.ravel() == 0).nonzero()[:, 0].tolist(), len(ids)]
    alone = tiny(model.config.model_type)
    wanted = torch.cat([alone(ids[None, start:stop]).logits[0] for start, stop in pairwise(edges)])
    return torch.allclose(logits[ids > 0], wanted[ids > 0], atol=1e-4)


def positions_of(view, name):
    return next(iter(Loader(view, 2)))[name]


def through_the_trainer(folder, out):
    ds, model = Dataset(folder), tiny()
    for name in ("input_ids", "tokens"):

        def named(batch, name=name):
            return batch | {"input_ids": batch[name], "labels": batch[name]}

        with warnings.catch_warnings(action="error", category=UserWarning):
            inputs = inputs_for(model, view := ds.packed(name, 16), out, named)
        assert is_apart(model, inputs, positions := positions_of(view, f"{name}.position"))
        assert torch.equal(inputs["labels"] == -100, positions == 0)
    assert is_apart(model, inputs_for(model, ds, out), positions_of(ds, "position_ids"))


def test_the_trainer_keeps_sequences_apart_whoever_has_packed_them(texts, tmp_path):
    on_ranks(1, through_the_trainer, texts, tmp_path)


def with_flash_attention():
    """Return a model that goes through transformers' choice of kernel, to plain stand-ins."""
    from transformers import modeling_flash_attention_utils as flash

    def whole(*parts, **options):
        turned = (one.transpose(-2, -3) for one in parts)
        attention = torch.nn.functional.scaled_dot_product_attention
        return attention(*turned, is_causal=True).transpose(-2, -3)

    def by_sequence(*parts, cu_seqlens_q, **options):
        edges = pairwise(cu_seqlens_q.tolist())
        return torch.cat([whole(*(one[start:stop] for one in parts)) for start, stop in edges])

    def options(**given):
        return {}

    # Version 5 also has a kernel for paged caches, and later gives that options of its own.
    has_paged = hasattr(flash, "_flash_with_kvcache_fn")
    is_later = "block_table" in flash._flash_attention_forward.__code__.co_varnames
    kernels = whole, by_sequence, *[None] * (2 + has_paged)
    flash.lazy_import_flash_attention = lambda *_: (
        kernels,
        (options,) * 2 if is_later else options,
    )
    flash.fa_peft_integration_check = lambda *parts: parts[:3]
    model = tiny()
    model.config._attn_implementation = "flash_attention_2"
    return model


def through_flash_attention(folder, out):
    view, model = Dataset(folder).packed("input_ids", 16), with_flash_attention()
    inputs, positions = inputs_for(model, view, out), positions_of(view, "input_ids.position")
    assert is_apart(model, inputs, positions)
    assert inputs["max_length_q"] == positions.max() + 1


def test_flash_attention_gets_the_edges_of_the_sequences(texts, tmp_path):
    on_ranks(1, through_flash_attention, texts, tmp_path)


def called_directly(folder):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/trainers.md").read_text())
    exec(next(one for one in blocks if "as_inputs" in one), manual := {})
    example = runpy.run_path(str(ROOT / "examples/language_model.py"))
    batch = next(iter(Loader(Dataset(folder).packed("tokens", 16), 2)))
    for names in (manual, example):
        assert is_apart(tiny(), names["as_inputs"](batch), batch["tokens.position"])
    inputs = manual["for_flash_attention"](manual["as_inputs"](batch))
    assert is_apart(with_flash_attention(), inputs, batch["tokens.position"])


def test_the_manuals_and_the_examples_inputs_are_right_without_the_trainer(texts):
    on_ranks(1, called_directly, texts)


def leaks(folder, out):
    view = Dataset(folder).packed("input_ids", 16)
    positions = positions_of(view, "input_ids.position")
    cases = {
        "beside an attention_mask": lambda one: one | {"attention_mask": one["input_ids"] > 0},
        "has dropped input_ids.position": lambda one: {"input_ids": one["input_ids"]},
    }
    for reason, transform in cases.items():
        with pytest.warns(UserWarning, match=f"attend to each other, since .*{reason}"):
            assert not is_apart(tiny(), inputs_for(tiny(), view, out, transform), positions)
    for name in ("bloom", "gpt2", "falcon"):  # of which the last depends on the version
        with warnings.catch_warnings(record=True, action="always") as caught:
            inputs = inputs_for(model := tiny(name), view, out)
        is_warned = any("does not tell them by position_ids" in str(one.message) for one in caught)
        assert is_warned != is_apart(model, inputs, positions), name


def test_sequences_that_would_see_each_other_get_a_warning(texts, tmp_path):
    on_ranks(1, leaks, texts, tmp_path)


def renamed_without_packing(folder, out):
    def inputs(made):
        return inputs_for(tiny(), view, out, lambda batch: made(batch, batch["tokens"]))

    ds = Dataset(folder)
    order = np.argsort(ds.table("tokens.length")[0].to_numpy())
    view, wanted = ds.select(order[[0, -1]]), [[1] * 5 + [0] * 2, [1] * 7]
    keeping = (
        lambda batch, ids: {key: batch[key] for key in ("tokens", "tokens.length")},
        lambda batch, ids: {"input_ids.length": batch["tokens.length"]},
    )
    with warnings.catch_warnings(action="error", category=UserWarning):
        for kept in keeping:
            made = inputs(lambda batch, ids, kept=kept: kept(batch, ids) | both(ids))
            assert made["attention_mask"].tolist() == (made["labels"] > 0).tolist() == wanted
            assert made["labels"][0, -1] == -100
        inputs(lambda _, ids: {"input_ids": ids, "labels": ids.where(ids > 0, -100)})
        inputs(lambda _, ids: both(ids[:, :4]))
    with pytest.warns(UserWarning, match="padding of input_ids counts in the loss"):
        inputs(lambda _, ids: both(ids))
    with pytest.warns(UserWarning, match="padding of input_ids is attended to"):
        inputs(lambda _, ids: {"input_ids": ids})


def some_without_labels(folder, out):
    def labels_of(name, *values):
        view = Dataset(folder).select([0, 1]).with_columns({name: values})
        return inputs_for(tiny(), view, out)["labels"].tolist()

    assert labels_of("labels", 2, None) == [2, -100]
    assert labels_of("labels", None, [1, 2]) == [[-100, -100], [1, 2]]
    for name, message in (("labels", "count in the loss with zeros"), ("__label__", "is NaN")):
        with pytest.warns(UserWarning, match=message):
            labels_of(name, 0.5, None)


def test_absent_labels_are_hidden_or_warned_of(texts, tmp_path):
    on_ranks(1, some_without_labels, texts, tmp_path)


def both(ids):
    return {"input_ids": ids, "labels": ids}


def test_a_renamed_lists_padding_is_hidden_or_warned_of(texts, tmp_path):
    on_ranks(1, renamed_without_packing, texts, tmp_path)


def as_hugging_face_users_give_it(texts, labelled, out):
    import transformers

    from tarfold.loader.huggingface import Trainer

    arguments = transformers.TrainingArguments(out, use_cpu=True, report_to=[])

    def first(data):
        return next(iter(Trainer(tiny(), arguments, train_dataset=data).get_train_dataloader()))

    with pytest.warns(UserWarning, match="attend to each other, since the Trainer has the view"):
        first(Dataset(texts).packed("input_ids", 16))

    ds = Dataset(texts).rename({"tokens": "labels"})
    short = ds.select(ds.table("labels.length")[0].to_numpy() == 5)
    inputs = first(
        Loader(short, 1, features=["input_ids", "labels"], pad={"input_ids": Pad("batch")})
    )
    assert inputs["labels"].shape == inputs["input_ids"].shape == (1, 5)

    ds = Dataset(labelled)
    assert sorted(first(Loader(ds, 4))["labels"].tolist()) == [-1, -1, 1, 1]
    own = ds.with_columns({"__label__": [1] * 4})
    assert first(Loader(own, 4))["labels"].tolist() == [1] * 4
    with pytest.warns(UserWarning, match="and then not the own __label__"):
        first(Loader(own, 4, batch_transform=dict))


def test_a_bare_view_one_pad_and_a_label_named_labels_do_no_harm_in_silence(texts, tmp_path):
    records = [{"input_ids": [n, n], "labels": n % 2 * 2 - 1} for n in range(4)]
    make_dataset(tmp_path, records, label="labels", folds=1)
    on_ranks(1, as_hugging_face_users_give_it, texts, tmp_path / "out", tmp_path / "run")
