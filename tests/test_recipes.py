"""The manual's recipes with own columns, loss masks and windows give the right numbers."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from tarfold.cli.main import main
from tarfold.loader import Loader

from support import tree
from support.manual import (
    programs,
    write_base_model,
    write_chats,
    write_coco,
    write_robots,
    write_soundscapes,
)
from support.ranks import on_ranks

pytestmark = pytest.mark.slow


class WhiteBoxFinder(torch.nn.Linear):
    """A detector that is always right, and that checks the boxes that it is trained on."""

    checked = 0

    def forward(self, images, targets=None):
        found = [self.find(image) for image in images]
        if targets is None:
            return found
        for ours, theirs in zip(found, targets, strict=True):
            assert theirs["labels"].equal(ours["labels"])
            assert torch.allclose(theirs["boxes"], ours["boxes"], atol=3)
            self.checked += len(ours["boxes"])
        return {"loss": self.weight.sum()}

    def find(self, image):
        ys, xs = (image[0] > max(image.max() / 2, 0.1)).nonzero().T.float()
        boxes = [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]] if len(xs) else []
        ones = torch.ones(len(boxes))
        return {"boxes": torch.tensor(boxes).view(-1, 4), "scores": ones, "labels": 3 * ones.long()}


def test_a_detector_that_is_right_gets_cocos_full_score(tmp_path, monkeypatch):
    write_coco(tmp_path, 12)
    monkeypatch.chdir(tmp_path)
    detector = "torchvision.models.detection.ssdlite320_mobilenet_v3_large"
    monkeypatch.setattr(detector, lambda **_: WhiteBoxFinder(1, 1))
    assert main(["convert", "coco/images", "-o", "coco-shards"]) == 0
    exec(programs("A COCO folder")[0], names := {})
    assert names["scoring"].stats[0] == pytest.approx(1) and names["model"].checked >= 7


def fine_tune(folder):
    os.chdir(folder)
    write_chats(folder)
    write_base_model(folder)
    converting, program = programs("Fine-tune on chats, with a loss mask")
    program = program.replace('run",', 'run", use_cpu=True,')
    exec(converting + program, first := {})
    shutil.rmtree("chat-run/checkpoint-10")
    exec(program.replace("train()", "train(resume_from_checkpoint=True)"), second := {})
    weights = (names["model"].state_dict() for names in (first, second))
    torch.testing.assert_close(*weights, rtol=0, atol=0)

    # With a label on each chat's first token too, which the chat before it must not predict.
    ds, model, tokenise = first["train"], first["model"].eval(), first["tokenise"]
    for start in (0, 1):
        chats = ds.table(["input_ids", "labels"]).to_pylist()
        labels = [one["input_ids"][:start] + one["labels"][start:] for one in chats]
        rows = ds.with_columns({"labels": labels}).packed(["input_ids", "labels"], 128)
        loader = Loader(rows, len(rows))
        trainer = type(first["trainer"])(model, first["arguments"], eval_dataset=loader)
        alone = [
            (model(torch.tensor([one["input_ids"]])).logits[0, :-1], torch.tensor(own[1:]))
            for one, own in zip(chats, labels, strict=True)
        ]
        loss = torch.nn.functional.cross_entropy(*map(torch.cat, zip(*alone, strict=True)))
        assert len(rows) < len(chats) / 3
        assert trainer.evaluate()["eval_loss"] == pytest.approx(loss.item(), rel=1e-5)

    chat = json.loads((folder / "chats.jsonl").read_text().splitlines()[0])["messages"]
    made = tokenise({f"messages/{key}": [one[key] for one in chat] for key in chat[0]})
    assert made in chats or made in first["val"].table(list(made)).to_pylist()
    assert first["tokenizer"].decode([one for one in made["labels"] if one >= 0]) == "1 <end>"


def test_packed_chats_have_the_loss_of_each_alone_and_resume_exactly(tmp_path):
    on_ranks(1, fine_tune, tmp_path)


def train_a_policy(folder, endpoint):
    """Run the recipe. Returns its last weights, and its batches."""
    os.chdir(folder)
    os.environ["STORAGE_EMULATOR_HOST"] = endpoint
    (program,) = programs("A robot policy from two RLDS datasets")
    exec(program + "    batches.append(batch)\n", names := {"batches": []})
    return names["policy"].state_dict(), names["batches"]


def test_a_policy_trains_on_two_ranks_and_resumes_exactly_on_one(tmp_path, cloud):
    write_robots(tmp_path)
    for name in ("bridge", "droid"):
        url = cloud.upload(name, tree(tmp_path / name))
        assert main(["index", f"{url}/1.0.0", "-o", str(tmp_path / f"{name}-index"), "--tfds"]) == 0
    (weights, first), (_, second) = on_ranks(2, train_a_policy, tmp_path, cloud.endpoint)
    ((resumed_weights, resumed),) = on_ranks(1, train_a_policy, tmp_path, cloud.endpoint)
    assert (len(first), len(resumed)) == (20, 5)
    for *halves, whole in zip(first[15:], second[15:], resumed, strict=True):
        for key, value in whole.items():
            assert torch.equal(torch.cat([half[key] for half in halves]), value), key
        assert whole["__dataset__"].sum() == 12
        assert (whole["__step__"] % 4 > 0).all()
        assert whole["action"].abs().max() == 1 > whole["action"].abs().median()
    torch.testing.assert_close(resumed_weights, weights)


def test_only_the_five_seconds_with_a_tone_get_another_score(tmp_path, monkeypatch):
    write_soundscapes(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main(["convert", "soundscapes/", "-o", "soundscapes-shards", "--folds", "1"]) == 0
    exec(programs("Score every five seconds of long recordings")[0], {})
    scores = pd.read_csv("scores.csv")
    assert list(scores) == ["row_id", "robin", "wren"]
    assert list(scores["row_id"]) == [f"{id}_{at}" for id in ("dawn", "dusk") for at in (5, 10, 15)]
    assert np.flatnonzero(~np.isclose(scores["wren"], scores["wren"][0])).tolist() == [1]
