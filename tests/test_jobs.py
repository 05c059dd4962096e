import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ssc_ensemble.experiments import settings_for
from ssc_ensemble.experiments.jobs import Cache, Job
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


def planned(folder, settings, data="a", seed=0):
    train, test = (Job(stored_split, {"fingerprint": name}) for name in (data, "test"))
    lab = Lab(settings, train, test, 100, (28, 28, 1), 10, seed)
    wanted = [job for study in STUDIES for item in study(lab) for job in item.jobs]
    return {job.key for wave in missing_jobs(wanted, Cache(folder)) for job in wave}


def test_a_change_recomputes_only_what_depends_on_it(tmp_path):
    settings = settings_for("mnist")
    before = planned(tmp_path, settings)

    def kinds(*arguments, **options):
        return [key.partition("-")[0] for key in planned(tmp_path, *arguments, **options) - before]

    assert kinds(settings) == []
    assert sorted(kinds(replace(settings, fgsm_eps=0.25))) == ["craft"] * 2 + ["judge"] * 8
    assert kinds(replace(settings, contrast_k=(0.4, 0.5, 0.55))).count("train") == 1
    networks = sum(key.startswith("train-") for key in before)
    assert (
        kinds(settings, data="b").count("train")
        == kinds(settings, seed=1).count("train")
        == networks
    )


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
        lab, _ = _stock_lab(settings, digits, cache)
        defense = lab.defense("shuffle9")
        job = lab.judge(defense, lab.craft(defense[:1], lab.attack("pgd", 0.3)))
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
