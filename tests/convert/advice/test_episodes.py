"""`inspect` knows episodes from other lists, and its command and its code run as printed."""

import shlex
import textwrap

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tarfold.cli.main import main
from tarfold.loader import Dataset

from support import Steps, encode, inspected, pasted, pixels, run_python, write_records
from support.episodes import ACTION, INSTRUCTION, STATE, build_rlds

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
VARIED, EQUAL = (9, 12, 10, 14, 11, 13), (10,) * 6


def frames(count):
    return [encode(pixels(8, 8, seed=n), "JPEG") for n in range(count)]


def floats(count):
    return np.arange(count) / 8


def rlds(steps):
    return {
        "steps/observation/image": frames(steps),
        "steps/action": floats(7 * steps),
        "steps/reward": floats(steps),
        "steps/language_instruction": ["lift it"] * steps,
    }


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Writes a record for each length."""
    monkeypatch.chdir(tmp_path)

    def source(record, lengths=VARIED):
        records = [record(steps) | {"n": n} for n, steps in enumerate(lengths)]
        return write_records(tmp_path / "in/data", records).parent

    return source


def follow(source, capsys):
    """Paste inspect's command, and run its code. Returns the code's variables."""
    capsys.readouterr()
    assert main(["inspect", str(source)]) == 0
    *code, command = capsys.readouterr().out.partition("for each step:\n")[2].splitlines()
    assert main(shlex.split(command)[1:]) == 0
    exec(textwrap.dedent("\n".join(code)), names := {})
    return names


@pytest.mark.parametrize("lengths", [VARIED, EQUAL, (0, 3, 5), (4,)])
def test_flat_lists_below_steps_get_a_row_for_each_step(source, tmp_path, lengths):
    found = inspected(folder := source(rlds, lengths))
    assert found["command"].startswith(f"tarfold index {folder} -o in-index ")
    assert found["episodes"]["steps"] == [min(lengths), max(lengths)]
    ds, flags = pasted(folder, tmp_path / "out")
    assert flags == "--feature steps/action=float32[-1,7]"
    assert [sample["steps/action"].shape for sample in ds] == [(steps, 7) for steps in lengths]


def test_a_multiple_of_the_only_length_is_left_to_the_user_unless_it_is_below_steps(source):
    def record(steps):
        return {"rgb": frames(steps), "actions": floats(2 * steps), "embedding": floats(3 * steps)}

    assert inspected(source(record))["episodes"]["flat"] == {
        "actions": "float32[-1,2]",
        "embedding": "float32[-1,3]",
    }
    found = inspected(source(record, EQUAL))
    assert "--feature" not in found["command"]
    assert found["episodes"]["offsets"] == {"rgb": [-1, 0]}
    assert "add --feature 'actions=float32[-1,2]'" in "\n".join(found["suggested"]["remarks"])
    found = inspected(source(lambda steps: rlds(steps) | {"goal": floats(20)}, EQUAL))
    assert list(found["episodes"]["flat"]) == ["steps/action"]


@pytest.mark.parametrize("flags", [(), ("--sample", "6"), ("--feature=steps/odd=float32[-1,2]",)])
def test_lengths_must_agree_in_every_record_and_not_only_in_their_range_and_sum(source, flags):
    swapped = {10: 11, 11: 10}
    folder = source(lambda n: rlds(n) | {"steps/odd": floats(2 * swapped.get(n, n))})
    found = inspected(folder, *flags)["episodes"]
    assert "steps/odd" not in (*found["features"], *found["flat"])
    assert "steps/reward" in found["features"]


OTHER_EPISODES = {
    "feature lists": lambda n: {
        "camera": Steps(frames(n)),
        "joints": Steps([floats(3)] * n),
        "prompt": Steps(["wave"] * n),
    },
    "no camera": lambda n: {"obs": floats(4 * n), "action": floats(2 * n), "reward": floats(n)},
    "a film": lambda n: {"image/encoded": Steps(frames(n)), "image/timestamp": Steps([[1]] * n)},
    "odd names": lambda n: {'steps/"a" \\ é': frames(n), "steps/\x1b'action": floats(n)},
}


@pytest.mark.parametrize(
    ("kind", "offsets"),
    [
        ("feature lists", {"camera": [-1, 0], "joints": 0, "prompt": 0}),
        ("no camera", {"obs": 0, "action": list(range(8))}),
        ("a film", {"image/encoded": [-1, 0], "image/timestamp": 0}),
    ],
)
def test_episodes_may_have_other_names(source, kind, offsets):
    assert inspected(source(OTHER_EPISODES[kind]))["episodes"]["offsets"] == offsets


NO_EPISODES = {
    "boxes": lambda n: {"image": frames(1), "bbox/xmin": floats(n), "bbox/xmax": floats(n)},
    "crops of objects": lambda n: {"objects/image": frames(n), "objects/area": floats(n)},
    "a bag of tiles": lambda n: {"tiles": frames(n), "coords": floats(2 * n)},
    "tokens": lambda n: {"input_ids": np.arange(n), "attention_mask": np.ones(n, int)},
    "a ranking": lambda n: {"title": Steps(["a"] * n), "features": Steps([floats(5)] * n)},
    "a few photographs": lambda n: {"photos": frames(n % 3 + 1), "captions": ["a"] * (n % 3 + 1)},
    "frames and a one-hot label": lambda n: {"frames": frames(10), "label": np.eye(10)[n % 10]},
    "one transition": lambda n: {"obs": floats(4), "action": floats(2), "reward": 0.5},
    "a recipe": lambda n: {"steps": ["stir"] * n, "minutes": floats(n)},
}


@pytest.mark.parametrize("kind", NO_EPISODES)
def test_other_lists_of_one_length_are_no_episodes(source, kind):
    found = inspected(source(NO_EPISODES[kind]))
    assert found["episodes"] is None
    assert found["command"].startswith("tarfold convert")


def test_of_other_projects_files_only_the_robots_are_episodes(corpus):
    cases = {name: one for name, one in corpus.items() if one["expect"] == "read"}
    cases = {name: one for name, one in cases.items() if one["kind"] not in "tar csv"}
    found = [name for name, one in cases.items() if inspected(one["folder"])["episodes"]]
    assert found == ["rlds-bridge"]


def test_an_episodes_label_is_neither_a_step_nor_a_place(source):
    def record(steps):
        places = {"meta/file_path": f"{steps % 2}.npy", "meta/origin": f"/a/{steps % 2}/b"}
        own = {"labels": np.arange(steps) % 2, "meta/success": steps % 2}
        return OTHER_EPISODES["no camera"](steps) | places | own

    suggested = inspected(source(record))["suggested"]
    assert suggested["label"] is None
    assert "It could be 'meta/success' (2 classes)." in "\n".join(suggested["remarks"])


def test_an_array_with_a_row_for_each_step_is_not_taken_for_a_picture(source):
    folder = source(lambda n: rlds(n) | {"steps/x": floats(16 * n)}, (20, 30))
    found = inspected(folder, "--feature=steps/x=float32[-1,16]")
    assert "steps/x" in found["episodes"]["features"]
    assert "pictures" not in "".join(found["suggested"]["remarks"])


def test_a_dataset_says_that_it_has_episodes_and_what_its_flat_lists_need(source, capsys):
    assert main(["index", str(source(rlds)), "-o", "out"]) == 0
    assert "make the dataset again with --feature 'steps/action=float32[-1,7]'" in (
        capsys.readouterr().out
    )
    offsets = inspected("out")["episodes"]["offsets"]
    assert list(offsets) == ["steps/observation/image", "steps/reward", INSTRUCTION]
    code = "from tarfold.cli.main import main; main(['inspect', 'out'])"
    said = run_python(code, without=["apache_beam", "google.protobuf", "msgpack", "braceexpand"])
    assert "an episode of 9-14 steps, with 1 camera." in said


@pytest.mark.parametrize("lengths", [VARIED, EQUAL, (4,)])
@pytest.mark.parametrize("record", [rlds, *OTHER_EPISODES.values()], ids=["rlds", *OTHER_EPISODES])
def test_the_printed_call_gives_a_window_for_each_step(source, capsys, record, lengths):
    lengths = [max(steps, 8) for steps in lengths]
    names = follow(source(record, lengths), capsys)
    view = names.get("train") or names["ds"]
    assert len(names["steps"]) == sum(lengths[n] for n in view.table()["n"].to_pylist()) > 0
    assert names["steps"][0].keys() >= inspected("in")["episodes"]["offsets"].keys()
    exec(textwrap.dedent(capsys.readouterr().out.partition("Load it:")[2]), names := {})
    assert "__step__" in names["batch"]


@pytest.mark.slow
def test_the_printed_call_and_the_report_need_no_torch(source, capsys):
    assert main(["inspect", str(source(lambda steps: rlds(10 * steps)))]) == 0
    *code, command = capsys.readouterr().out.partition("for each step:\n")[2].splitlines()
    assert main(shlex.split(command)[1:]) == 0
    program = textwrap.dedent("\n".join(code)) + "\nprint(steps[0]['steps/action'].shape)\n"
    program += "from tarfold.cli.main import main; main(['report', 'in-index'])"
    assert run_python(program, without=["torch"]).splitlines() == ["(8, 7)", "report.html"]


def test_the_printed_call_runs_on_episodes_that_must_be_converted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [{"state": [[0.5, n]] * n, "action": [[1.0, 2.0, n]] * n} for n in VARIED]
    pq.write_table(pa.Table.from_pylist(rows), "episodes.parquet")
    assert inspected("episodes.parquet")["command"].startswith("tarfold convert")
    assert follow("episodes.parquet", capsys)["steps"][0]["action"].shape == (8, 3)


@pytest.mark.slow
@pytest.mark.parametrize("is_described", [True, False])
def test_the_printed_call_gives_what_tfds_reads(tmp_path, monkeypatch, capsys, is_described):
    monkeypatch.chdir(tmp_path)
    made = build_rlds(tmp_path / "tfds", (9, 0, 4, 12, 1, 6), encoding="png")
    episodes = made.episodes
    for file in () if is_described else made.folder.glob("*.json"):
        file.unlink()
    assert ("--tfds" in inspected(made.folder)["command"]) == is_described
    names = follow(made.folder, capsys)
    assert isinstance(names["steps"], Dataset) and len(names["steps"])
    for window in names["steps"]:
        episode, step = episodes[window["episode_metadata/episode_id"]], window["__step__"]
        ahead = np.minimum(step + np.arange(8), len(episode[ACTION]) - 1)
        np.testing.assert_array_equal(window[ACTION], episode[ACTION][ahead])
        np.testing.assert_array_equal(window[STATE], episode[STATE][step])
        assert window[INSTRUCTION] == episode[INSTRUCTION][step]
        for camera in made.cameras:
            np.testing.assert_array_equal(window[camera], episode[camera][[max(step - 1, 0), step]])


def test_flags_may_be_all_that_tells_the_steps_of_equal_episodes(source, capsys):
    def record(steps):
        return {"is_first": [1] + [0] * 9, "action": floats(7 * steps), "state": floats(14 * steps)}

    assert main(["inspect", str(source(record, EQUAL))]) == 0
    said = capsys.readouterr().out
    assert '"is_first": 0' in said and "action=float32[-1,7]" in said
