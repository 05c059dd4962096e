import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ssc_ensemble
from ssc_ensemble.experiments import settings_for
from ssc_ensemble.experiments.attack_jobs import Method
from ssc_ensemble.experiments.catalog import CONTRAST, SSCNET, T9
from ssc_ensemble.experiments.code_hash import code_hash
from ssc_ensemble.experiments.jobs import Cache, Job, jobs_among
from ssc_ensemble.experiments.lab import Lab
from ssc_ensemble.experiments.reproduce import _stock_lab
from ssc_ensemble.experiments.runner import missing_jobs, run_jobs
from ssc_ensemble.experiments.studies import STUDIES
from ssc_ensemble.experiments.train_jobs import stored_split
from ssc_ensemble.training import Schedule


def add(number: int, to: dict | None = None) -> dict:
    return {"sum": np.arange(100) + number + (to["sum"] if to else 0)}


def die_once(marker: str) -> dict:
    if not Path(marker).exists():
        Path(marker).touch()
        time.sleep(0.5)
        os._exit(1)
    return {"survived": np.array(True)}


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-30], lambda b: b[:300] + b"x" + b[301:], lambda b: b""]
)
def test_a_damaged_result_is_never_trusted(tmp_path, damage):
    cache, first = Cache(tmp_path), Job(add, {"number": 1})
    second = Job(add, {"number": 2, "to": first})
    assert missing_jobs([second], cache) == [[first], [second]]
    cache.compute(first)
    cache.compute(second)
    assert missing_jobs([first, second], cache) == []
    assert cache.load(second)["sum"][0] == 3
    path = tmp_path / f"{second.key}.npz"
    path.write_bytes(damage(path.read_bytes()))
    assert missing_jobs([first, second], cache) == [[second]]


def lab_for(settings, data="a", seeds=(0,)):
    train, test = (Job(stored_split, {"fingerprint": name}) for name in (data, "test"))
    return Lab(settings, train, test, 100, (28, 28, 1), 10, seeds, seeds[0])


def planned(folder, *arguments, **options):
    wanted = [item.inputs for study in STUDIES for item in study(lab_for(*arguments, **options))]
    return {job.key for wave in missing_jobs(jobs_among(wanted), Cache(folder)) for job in wave}


def test_a_change_recomputes_only_what_depends_on_it(tmp_path):
    settings = settings_for("mnist")
    before = planned(tmp_path, settings)

    def kinds(*arguments, **options):
        return [key.partition("-")[0] for key in planned(tmp_path, *arguments, **options) - before]

    assert kinds(settings) == []
    assert sorted(kinds(replace(settings, fgsm_eps=0.25))) == ["craft"] * 2 + ["judge"] * 8
    assert kinds(replace(settings, contrast_k=(0.4, 0.5, 0.55))).count("make_detector") == 1
    for kind in ("make_classifier", "make_detector"):
        networks = sum(key.startswith(kind) for key in before)
        assert kinds(settings, data="b").count(kind) == networks > 0
        assert kinds(settings, seeds=(1,)).count(kind) == networks


def test_which_detectors_are_paired_with_every_classifier():
    settings = settings_for("mnist")
    lab = lab_for(settings, seeds=tuple(range(settings.seeds)))
    assert [len(lab.pairings(spec)) for spec in (T9, CONTRAST, SSCNET)] == [25, 5, 1]
    assert len({job.key for pairing in lab.pairings(T9) for job in pairing.members}) == 10
    assert len(replace(lab, settings=replace(settings, repeat_all=True)).pairings(SSCNET)) == 5


@pytest.mark.parametrize(
    "edited, addition, stale",
    [
        ("metrics/norms", "CHANGED = 1", True),
        ("common/batches", "CHANGED = 1", True),
        ("models/graph", "CHANGED = 1", True),
        ("defenses/ensemble", "CHANGED = 1", True),
        ("attacks/rewrite/winograd", "CHANGED = 1", True),
        ("attacks/rewrite/winograd", "# a comment", False),
        ("report/claims", "CHANGED = 1", False),
    ],
)
def test_a_code_edit_makes_a_result_stale(tmp_path, edited, addition, stale):
    package = Path(ssc_ensemble.__file__).parent
    copy = shutil.copytree(package, tmp_path / "ssc_ensemble")
    with (copy / f"{edited}.py").open("a") as file:
        print(addition, file=file)
    for jobs in ("experiments/train_jobs.py", "experiments/attack_jobs.py"):
        assert (code_hash(copy / jobs) != code_hash(package / jobs)) == stale


def test_a_jobs_key_follows_the_code_that_it_imports(tmp_path):
    (tmp_path / "work.py").write_text("from .tool import N\ndef work() -> dict: ...")
    namespace, keys = {}, set()
    exec(compile("def work() -> dict: ...", tmp_path / "work.py", "exec"), namespace)
    for value in (1, 2, 1):
        (tmp_path / "tool.py").write_text(f"N = {value}")
        code_hash.cache_clear()
        keys.add(Job(namespace["work"]).key)
    assert len(keys) == 2


def wait_in_a_worker(marker: str) -> dict:
    Path(marker).write_text(str(os.getpid()))
    time.sleep(600)
    return {}


def test_workers_end_with_a_killed_run(tmp_path):
    psutil, marker = pytest.importorskip("psutil"), tmp_path / "pid"
    program = f"""
import test_jobs as t, ssc_ensemble.experiments.runner as runner
runner.local_workers = lambda: 2
job = t.Job(t.wait_in_a_worker, {{"marker": {str(marker)!r}}})
t.run_jobs([[job]], t.Cache(t.Path({str(tmp_path)!r})))
"""
    path = os.pathsep.join(map(str, [Path(__file__).parent, *sys.path]))
    parent = subprocess.Popen(
        [sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": path}
    )
    while not (marker.exists() and marker.read_text()):
        assert parent.poll() is None
        time.sleep(0.2)
    worker = psutil.Process(int(marker.read_text()))
    parent.kill()
    parent.wait()
    _, alive = psutil.wait_procs([worker], timeout=10)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


def test_a_dask_cluster_gives_local_results_and_survives_a_killed_worker(tmp_path, digits):
    distributed = pytest.importorskip("distributed")
    settings = replace(
        settings_for("mnist", "quick"),
        train_images=256,
        classifier_schedule=Schedule(1),
        detector_schedule=Schedule(1),
    )

    def run(folder, *extra, **options):
        cache = Cache(tmp_path / folder)
        lab, _ = _stock_lab(settings, (0,), digits, cache)
        defense = lab.defense(T9)
        job = lab.judge(defense, lab.craft(defense[:1], lab.attack(Method.PGD, 0.3), 100))
        run_jobs(missing_jobs([job, *extra], cache), cache, **options)
        assert all(map(cache.has, extra))
        return cache.load(job)["score"]

    environment = {"PYTHONPATH": str(Path(__file__).parent)}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, env=environment
    ) as cluster:
        remote = run(
            "dask",
            Job(die_once, {"marker": str(tmp_path / "died")}),
            scheduler=cluster.scheduler_address,
        )
    assert (tmp_path / "died").exists()
    np.testing.assert_array_equal(remote, run("local"))
