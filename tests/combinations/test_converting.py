"""Every pair of conversion options, against the records that went in.

`conversion_options.py` says how an option joins, and `draws.py` how to run more cases, or just one.
"""

from functools import cache
from importlib.metadata import entry_points

import pytest

from tarfold.loader import Dataset
from tarfold.shards import TarfoldError

from combinations.conversion_options import REFUSED, SPACE, jobs_of
from combinations.draws import cases, pairs_of, replayable
from combinations.samples import check_folds, check_values, samples_of
from combinations.sources import write_source
from combinations.storages import HOLDOUT


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Gives each source, which is written once."""
    folder = tmp_path_factory.mktemp("sources")
    return cache(lambda kind, lot, split: write_source(kind, lot, split, folder / f"{kind}-{lot}"))


@pytest.fixture(scope="module")
def tarfold():
    """The installed command. Finding it reads every package's metadata."""
    (command,) = entry_points(group="console_scripts", name="tarfold")
    return command.load()


@pytest.mark.slow
@pytest.mark.parametrize("case", cases(SPACE))
def test_each_record_becomes_one_sample_with_its_values(case, written, tarfold, tmp_path, request):
    with replayable(SPACE, case, request):
        wanted, before = {}, []
        for job in jobs_of(case, tmp_path, written):
            folders = job.run()
            wanted |= samples_of(job)
            ds = Dataset(folders)
            rows = ds.table([job.names["id"], "__fold__", "__source__"]).to_pylist()
            places = [(row[job.names["id"]], row["__fold__"]) for row in rows]
            assert places[: len(before)] == before, "an append has moved a sample"
            before = places

        ids, folds = zip(*places, strict=True)
        assert sorted(ids) == sorted(wanted)
        samples = [wanted[id] for id in ids]
        for at, sample in enumerate(samples):
            check_values(ds[at], sample, case, ds.classes)
            assert sample.file is None or sample.file.match(rows[at]["__source__"])
        check_folds(folds, samples, case)
        assert {name: len(ds.holdout(name)) for name in ds.holdouts} == (
            {"test": folds.count(HOLDOUT)} if case["holdout"] == "yes" else {}
        )
        assert [tarfold(["verify", str(folder)]) for folder in folders] == [0] * len(folders)


def test_the_cases_have_every_pair_that_is_allowed():
    assert set().union(*map(pairs_of, SPACE.covering())) == SPACE.allowed_pairs()


@pytest.mark.parametrize(
    "case", [case for rule in REFUSED for case in SPACE.refusals(rule)], ids=SPACE.text
)
def test_options_that_exclude_each_other_are_refused(case, written, tmp_path):
    *earlier, last = jobs_of(case, tmp_path, written)
    for job in earlier:
        job.run()
    with pytest.raises(TarfoldError):
        last.run()
