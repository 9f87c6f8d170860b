"""The route for many machines: on Dask's processes, in a user's pipeline, and for Dataflow."""

import importlib
import threading

import apache_beam as beam
import cloudpickle
import pytest
from apache_beam.internal import pickler
from apache_beam.metrics import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2

from tarfold.beam_jobs import Convert, ReadTFRecords, WriteDataset, convert, index, reshard
from tarfold.cli.main import main
from tarfold.convert.destinations import new_shards
from tarfold.convert.job import steps
from tarfold.loader import Dataset
from tarfold.shards import DataError, StorageError
from tarfold.shards.errors import UsageError

from support import (
    assert_same,
    assert_same_data,
    numbered_records,
    own_features,
    run_python,
    tree,
    write_records,
)

pytestmark = [pytest.mark.slow, pytest.mark.beam]

OPTIONS = {"label": "label", "id": "n", "shard_size": "50kB"}
DATAFLOW = ["--project=my-project", "--region=us-central1", "--temp_location=gs://bucket/temp"]


@pytest.fixture
def source(tmp_path):
    for part, compression in enumerate(["none", "gzip", "zlib", "none"]):
        write_records(tmp_path / f"in/{part}", numbered_records(50, 50 * part), compression)
    (tmp_path / "train.csv").write_text(
        "n,age,site\n" + "".join(f"{n},{n / 2},s{n % 7}\n" for n in range(200))
    )
    return tmp_path / "in"


def pipeline():
    return beam.Pipeline("FnApiRunner", PipelineOptions([]))


def doubled(record):
    return record | {"x": record["x"] * 2}


def test_dask_with_two_processes_and_failing_bundles_gives_the_local_bytes(source, cloud, tmp_path):
    # Every kind of step fails once in each process, after it has done all its work.
    (tmp_path / "flaky.py").write_text(
        f"""
import os
from tarfold.convert.job import steps

def flaky(name, step):
    def run(*args):
        result = step(*args)
        result = list(result) if name == "extract" else result
        path = {str(tmp_path)!r} + f"/failed-{{name}}-{{os.getpid()}}"
        if not os.path.exists(path):
            open(path, "w").close()
            raise OSError("the machine went away")
        return result
    return run

def dask_setup(worker):
    for name in ("scan", "describe", "rewrite", "plan", "extract", "write", "commit"):
        setattr(steps, name, flaky(name, getattr(steps, name)))
"""
    )
    code = """
        import functools, dask, distributed, distributed.utils
        from tarfold.beam_jobs import TarfoldError, convert, index

        # On Python 3.11 its sys._current_frames() can deadlock with a thread that is starting.
        dask.config.set({"distributed.worker.profile.enabled": False})
        distributed.utils._get_ip = lambda *args, **options: "127.0.0.1"
        distributed.Client.compute = functools.partialmethod(distributed.Client.compute, retries=3)
        source, out, preload = sys.argv[1:]
        with distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            preload=[preload], silence_logs=60,
        ) as cluster:
            flags = [f"--dask_client_address={cluster.scheduler_address}"]
            same = {"id": "n", "shard_size": "50kB", "runner": "DaskRunner", "beam_options": flags}
            convert(source, out + "/plain", label="label", **same)
            double = lambda record: record | {"x": record["x"] * 2}
            convert(source, out + "/mapped", label="label", map=double, **same)
            index(source, out + "/indexed", label="label", **same | {"shard_size": None})
            try:
                convert(source, out + "/wrong", label="nope", **same)
            except TarfoldError as error:
                print(error)
    """
    said = run_python(code, cloud.upload("in", tree(source)), cloud.url, tmp_path / "flaky.py")
    assert said.startswith("no feature named 'nope'")
    convert(source, tmp_path / "plain", **OPTIONS)
    convert(source, tmp_path / "mapped", map=doubled, **OPTIONS)
    assert cloud.tree("plain") == tree(tmp_path / "plain")
    assert cloud.tree("mapped") == tree(tmp_path / "mapped")
    assert cloud.tree("wrong") == {}
    assert_same_data(Dataset(f"{cloud.url}/indexed"), Dataset(tmp_path / "plain"))
    failures = [path.name.split("-")[1:] for path in tmp_path.glob("failed-*")]
    assert len({step for step, _ in failures}) == 7
    assert len({pid for step, pid in failures if step == "write"}) == 2


def test_tables_appends_parts_and_reshards_give_the_local_bytes_too(source, tmp_path):
    for name, runner in (("here", None), ("there", "FnApiRunner")):
        root, table = tmp_path / name, tmp_path / "train.csv"
        with pytest.warns(UserWarning, match="train.csv"):
            convert(
                f"{source}/[012]", root / "a", table=table, group="site", runner=runner, **OPTIONS
            )
            convert(source / "3", root / "a", table=table, append=True, runner=runner)
        reshard(root / "a", root / "b", folds=2, part="1/2", runner=runner)
        reshard(f"{root}/a/fold-00/*.tar", root / "c", runner=runner)
    assert tree(tmp_path / "here") == tree(tmp_path / "there")


def test_an_index_and_its_second_round_give_the_local_bytes_too(source, tmp_path):
    for name, runner in (("here", None), ("there", "FnApiRunner")):
        index(source, tmp_path / name / "first", label="label", id="n", runner=runner)
        options = {"table": tmp_path / "train.csv", "group": "site", "runner": runner}
        index(tmp_path / name / "first", tmp_path / name / "second", **options)
    assert tree(tmp_path / "there") == tree(tmp_path / "here")


def test_a_failed_job_is_taken_up_again_without_its_finished_shards(source, tmp_path, monkeypatch):
    write, written = new_shards.write_shard, []

    def failing(shard, *args, **options):
        if len(written) == 4:
            raise StorageError("the bucket is gone")
        written.append(shard.number)
        return write(shard, *args, **options)

    monkeypatch.setattr(new_shards, "write_shard", failing)
    with pytest.raises(StorageError, match=r"^the bucket is gone$"):
        convert(source, tmp_path / "out", runner="FnApiRunner", **OPTIONS)
    written.append(-1)
    convert(source, tmp_path / "out", runner="FnApiRunner", **OPTIONS)
    monkeypatch.undo()
    convert(source, tmp_path / "local", **OPTIONS)
    assert tree(tmp_path / "out") == tree(tmp_path / "local")
    assert sorted(written) == list(range(-1, len(list(tmp_path.glob("out/*/*.tar")))))


def test_a_runner_that_loses_records_fails_the_job(source, tmp_path, monkeypatch):
    extract = steps.extract

    def losing(host, route):
        return (
            (shard, parcel[route.source.number == 1 :]) for shard, parcel in extract(host, route)
        )

    monkeypatch.setattr(steps, "extract", losing)
    with pytest.raises(DataError, match="did not arrive whole"):
        convert(source, tmp_path / "out", runner="FnApiRunner", **OPTIONS)
    assert not (tmp_path / "out/manifest.json").exists()


def test_convert_is_a_step_of_a_users_pipeline(source, tmp_path):
    with pipeline() as p:
        done = p | Convert(source, tmp_path / "out", map=doubled, **OPTIONS)
        done | beam.Map(lambda place: open(f"{place}.count", "w").write(str(len(Dataset(place)))))  # noqa: SIM115
    convert(source, tmp_path / "local", map=doubled, **OPTIONS)
    assert tree(tmp_path / "out") == tree(tmp_path / "local")
    assert (tmp_path / "out.count").read_text() == "200"
    with pytest.raises(DataError, match="already holds a dataset"):
        pipeline() | Convert(source, tmp_path / "out")


def test_the_steps_count_records_bytes_and_losses_as_beam_metrics(source, tmp_path):
    data = bytearray((source / "0").read_bytes())
    data[20] ^= 1
    (source / "0").write_bytes(data)
    p = pipeline()
    p | Convert(source, tmp_path / "out", skip_corrupt=True, **OPTIONS)
    counters = p.run().metrics().query(MetricsFilter().with_namespace("tarfold"))["counters"]
    assert {one.key.metric.name: one.committed for one in counters} == {
        "records_scanned": 199,
        "bytes_scanned": sum(path.stat().st_size for path in source.iterdir()),
        "damaged_spans": 1,
        "records_lost": 1,
        "samples_written": 199,
        "bytes_written": sum(path.stat().st_size for path in tmp_path.glob("out/*/*.tar")),
    }


def test_a_user_reads_filters_and_writes_and_the_order_does_not_matter(source, tmp_path):
    kept = [record for record in numbered_records(200) if record["n"] % 4 == 0]
    with pipeline() as p:
        records = p | ReadTFRecords(source) | beam.Filter(lambda record: record["n"] % 4 == 0)
        records | WriteDataset(tmp_path / "a", **OPTIONS)
    with pipeline() as p:
        p | beam.Create(kept[::-1]) | WriteDataset(tmp_path / "b", **OPTIONS)
    assert tree(tmp_path / "a") == tree(tmp_path / "b")
    ds = Dataset(tmp_path / "a")
    assert_same(sorted((own_features(ds[n]) for n in range(len(ds))), key=lambda r: r["n"]), kept)
    assert [len(ds.folds([fold])) for fold in range(5)] == [10] * 5
    assert main(["verify", str(tmp_path / "a")]) == 0
    with pytest.raises(Exception, match="no records in the pipeline"), pipeline() as p:
        p | beam.Create([1]) | beam.Filter(lambda _: False) | WriteDataset(tmp_path / "c")


@pytest.mark.parametrize(
    ("out", "flags", "message"),
    [
        (
            "gs://bucket/out",
            ["--runner=DataflowRunner"],
            "--project is missing, --region is missing, --temp_location is missing",
        ),
        (
            "gs://bucket/out",
            ["--runner=dataflow", "--", *DATAFLOW, "--region=us-central1-a"],
            "--region is 'us-central1-a'",
        ),
        (
            "gs://bucket/out",
            ["--runner=DataflowRunner", "--", *DATAFLOW[:2], "--temp_location=/tmp"],
            "--temp_location is '/tmp'",
        ),
        ("out", ["--runner=DataflowRunner", "--", *DATAFLOW], "workers cannot reach"),
        ("out", ["--runner=Nope"], "cannot use the runner Nope"),
        ("out", ["--", "--project=x"], "--project=x is for a Beam runner"),
    ],
)
def test_a_runners_options_are_checked_before_anything_is_read(cloud, capsys, out, flags, message):
    assert main(["convert", "gs://bucket/in", "-o", out, *flags]) == 2
    assert message in capsys.readouterr().err
    assert not cloud.log


@pytest.fixture
def jobs(monkeypatch):
    """Those that were built for Dataflow."""
    from apache_beam.runners.dataflow.internal import apiclient

    jobs, make = [], apiclient.Job.__init__
    monkeypatch.setattr(
        apiclient.Job, "__init__", lambda *args: jobs.append(args[0]) or make(*args)
    )
    # Beam's own look at the temporary bucket, with its own client.
    monkeypatch.setattr("apache_beam.io.gcp.gcsio.GcsIO", None)
    return jobs


@pytest.fixture
def build(source, cloud, jobs):
    """Builds a Dataflow job, and returns its steps by name, and its environments."""

    def build(*flags, **options):
        flags = [*DATAFLOW, "--no_auth", "--dry_run=true", *flags]
        places = cloud.upload("in", tree(source)), f"{cloud.url}/out"
        convert(*places, runner="DataflowRunner", beam_options=flags, **options)
        parts = jobs.pop().proto_pipeline.components
        return {one.unique_name: one for one in parts.transforms.values()}, parts.environments

    return build


def test_dataflows_planner_asks_for_the_memory_of_its_records(build, monkeypatch):
    def asked(step, *flags):
        steps, environments = build(*flags)
        hints = environments[steps[step].environment_id].resource_hints
        return int(hints.get("beam:resources:min_ram_bytes:v1", 0))

    assert 0 < asked("Plan") < 3.75e9
    monkeypatch.setattr("tarfold.beam_jobs.dataflow.estimate_records", lambda task: 10**7)
    assert asked("Plan") > 4.4e9
    assert asked("Plan", "--machine_type=n2-highmem-8") == 0
    assert asked("Plan", "--flexrs_goal=COST_OPTIMIZED") == 0


def test_no_secret_is_uploaded_with_a_job(build, monkeypatch):
    for name, value in (
        ("aws_secret_access_key", "hush-hush"),
        ("SESSION_TOKEN", "hush-hush"),
        ("service_account_key", "hush-hush"),
        ("proxy_url", "http://me:hush-hush@127.0.0.1:1"),
    ):
        with pytest.raises(UsageError, match=f"(?s){name!r} is a secret.*environment") as error:
            build(storage_options={name: value})
        assert "hush" not in str(error.value)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "me")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush-hush")
    steps, _ = build(storage_options={"skip_signature": False})
    step = beam_runner_api_pb2.ParDoPayload.FromString(steps["Scan"].spec.payload)
    pickled = cloudpickle.dumps(pickler.loads(step.do_fn.payload))
    assert (b"skip_signature" in pickled, b"hush" in pickled) == (True, False)


def test_a_map_from_the_users_own_module_reaches_dataflow_or_is_refused(
    build, tmp_path, monkeypatch
):
    (tmp_path / "own_steps.py").write_text(
        "FACTOR = 3\ndef scale(r): return {'n': r['n'] * FACTOR}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    steps, _ = build(map=importlib.import_module("own_steps").scale)
    (tmp_path / "step").write_bytes(steps["Map"].spec.payload)
    worker = """
        from apache_beam.internal import pickler
        from apache_beam.portability.api import beam_runner_api_pb2

        step = beam_runner_api_pb2.ParDoPayload.FromString(open(sys.argv[1], "rb").read())
        function = pickler.loads(step.do_fn.payload)[0]
        function.setup()
        print(function.host.rewrites[0].function({"n": 2}))
    """
    assert run_python(worker, tmp_path / "step", without=["own_steps"]) == "{'n': 6}\n"
    lock = threading.Lock()
    with pytest.raises(UsageError, match="map cannot be sent to Dataflow's workers"):
        build(map=lambda record: lock and record)


def test_the_dataflow_job_graph_builds_and_ships_tarfold(source, cloud, jobs, capsys):
    flags = ["--runner=DataflowRunner", "--", *DATAFLOW, "--no_auth", "--dry_run=true"]
    assert (
        main(["convert", cloud.upload("in", tree(source)), "-o", f"{cloud.url}/out", *flags]) == 0
    )
    assert capsys.readouterr().out == "The job was built, and not run.\n"
    assert cloud.tree("out") == {}
    [job] = jobs
    parts = job.proto_pipeline.components
    kinds = {one.unique_name: one.spec.urn for one in parts.transforms.values()}
    assert kinds["ShuffleByShard"] == "beam:transform:group_by_key:v1"
    assert {kinds[name] for name in ("Scan", "Plan", "Extract", "Write", "Commit")} == {
        "beam:transform:pardo:v1"
    }
    staged = b"".join(
        d.role_payload for env in parts.environments.values() for d in env.dependencies
    )
    assert b"tarfold-0.3.0-py3-none-any.whl" in staged
    assert job.google_cloud_options.project == "my-project"
