import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import behind, stripes

import ssc_ensemble as ssc
from ssc_ensemble.experiments import run_studies, settings_for
from ssc_ensemble.experiments.attack_jobs import joint_steps, judge, run_audit
from ssc_ensemble.experiments.catalog import (
    CONTRAST,
    DEFENSES,
    HARDENED,
    NONE,
    SECOND_SEED,
    SSCNET,
    T4,
    T9,
    T9_DISJOINT,
    UNFILTERED,
)
from ssc_ensemble.experiments.class_names import class_name
from ssc_ensemble.experiments.jobs import Cache, Job
from ssc_ensemble.experiments.lab import Lab
from ssc_ensemble.experiments.measures import attack_outcome, verdict_of
from ssc_ensemble.experiments.pooling import AuditWarnings
from ssc_ensemble.experiments.reproduce import _stock_lab
from ssc_ensemble.experiments.runner import missing_jobs
from ssc_ensemble.experiments.settings import Hardening
from ssc_ensemble.report.export import to_csv, to_latex
from ssc_ensemble.report.page import render
from ssc_ensemble.report.published import published
from ssc_ensemble.report.reproduction import write_report
from ssc_ensemble.report.results import Results
from ssc_ensemble.report.sections import attackers, overview
from ssc_ensemble.training import Schedule
from ssc_ensemble.training.detectors import train_detector

TINY = replace(
    settings_for("mnist", "quick"),
    **dict.fromkeys(["classifier_schedule", "detector_schedule", "ssc_schedule"], Schedule(1, 16)),
    substitute_schedule=Schedule(1, 16, learning_rate=0.003),
    seeds=2,
    disjoint_epoch_factor=1,
    train_images=600,
    test_images=40,
    **dict.fromkeys(
        ["attack_images", "slow_attack_images", "audit_images", "ssc_attack_images"], 7
    ),
    significance_images=2,
    cka_images=20,
    ssc_thresholds=(0.11,),
    ssc_eps=(0.3,),
    cw_confidences=(0.2,),
    steps=2,
    cw_steps=2,
    ssc_cw_steps=2,
    cw_search_steps=1,
    audit_effort=0.02,
    # Another eps than the headline's, as on CIFAR.
    hardening=Hardening(0.25, 1, (0.25,), (2.0,), 0.05, (0.05,), 7, 7, 10),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("results")
    run_studies(TINY, out, first_seed=3)
    return out


def test_the_whole_reproduction_at_a_tiny_size(folder):
    title, headline = write_report(folder)
    page, rows = (folder / "report.html").read_text("utf-8"), pd.read_csv(folder / "results.csv")
    assert "mnist-sample" in title and title in page
    assert set(rows["dataset"]) == {"mnist-sample"}
    claims = pd.read_csv(folder / "tables/claims.csv")
    assert set(claims["Verdict"]) == {"inconclusive"} and claims["Claim"].is_unique
    assert set(claims["Why"]) == {"the data is mnist-sample"}
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert not re.search(r"\b(nan|inf|None)\b", re.sub('"data:.*?"', "", page))
    assert list(headline["Seeds"]) == [2, 2, 2, 2, 1, 1, 1, 1, 1]
    assert headline.filter(like="Audit").stack().str.endswith("%").all()
    assert headline.filter(like="Audit").shape == (9, 2)

    for mode in ("white-box", "transfer"):
        assert {"fgsm", "bim", "pgd", "cw", "jsma"} <= set(rows[rows["attacker"] == mode]["attack"])
    rates = rows.dropna(subset=["count", "value"])
    np.testing.assert_allclose(rates["value"], rates["count"] / rates["n"], atol=1e-5)
    bounded = rows.dropna(subset=["low", "high", "value"])
    assert bounded.eval("0 <= low <= value <= high").all()
    shown = [
        pd.read_csv(folder / f"tables/{name}.csv")
        for name in ("accuracy", "detection", "comparison", "least-l2")
    ]
    assert sum(map(len, shown)) == len(list(published("mnist"))) == 66
    for kind, first, second in (("figures", "png", "pdf"), ("tables", "csv", "tex")):
        stems = [
            {path.stem for path in (folder / kind).glob(f"*.{end}")} for end in (first, second)
        ]
        assert stems[0] == stems[1] and len(stems[0]) > 10


def test_each_number_has_a_row_for_each_seed_and_one_that_pools_them(folder):
    rows = pd.read_csv(folder / "results.csv").query("study == 'clean' and metric == 'accuracy'")
    own = rows[rows["defense"] == "shuffle9"]
    assert list(own["seed"].fillna(-1)) == [3, 4, -1]
    assert own["value"].iloc[2] == pytest.approx(own["value"].iloc[:2].mean())


def test_the_audits_warnings_reach_the_page(folder, classifier, digits):
    blind = behind(classifier, keras.layers.Lambda(keras.ops.round))
    data = {"x": np.rint(255 * digits.x_test[:2]).astype("u1"), "y": digits.y_test[:2]}
    result = run_audit((blind,), (), data, 2, (0.3,), effort=0.02, seed=4)
    found = AuditWarnings(T9.name, (Job(run_audit, {"seed": 4}),)).records(lambda _: (result,))
    results = Results.read(folder)
    results.manifest["audit_warnings"] = list(found)
    page = render("", [overview.summary(results), attackers.audit(results)])
    assert "the true error may be higher for: Shuffle T9." in page
    assert "<td>Shuffle T9</td><td>0.3</td><td>4</td><td>zero gradients on 2 of 2" in page


def test_the_hardening_study_counts_every_attackers_finds(folder):
    results = Results.read(folder)
    alone, *helped = (row["number"] for row in results.select("harden-stress", "undetected_error"))
    assert alone.value == results.audited(HARDENED, 0.25).value
    assert len(helped) == 4 and all(each.value >= alone.value for each in helped)


def test_the_hardening_section_shows_what_harden_and_audit_give(folder, digits):
    data, plan = digits.subset(TINY.train_images, TINY.test_images), TINY.hardening
    guard = ssc.harden(data, plan.eps, plan.false_positive_rate, epochs=plan.epochs, seed=3)
    x, y = data.x_test[: plan.audit_images], data.y_test[: plan.audit_images]
    audit = ssc.audit(guard, x, y, plan.eps, effort=TINY.audit_effort, seed=3, check_setup=False)
    clean = guard.detect(data.x_test)
    rates = ssc.metrics.accuracy(clean, data.y_test), ssc.metrics.false_positive_rate(clean)
    shown = pd.read_csv(folder / "tables/harden.csv", index_col="Defense").loc[HARDENED.title]
    for cell, rate in zip(shown, (*rates, audit.undetected_error), strict=True):
        assert cell.startswith(f"{rate:.1%}")
    page = (folder / "report.html").read_text("utf-8")
    assert "A defense that holds" in page and "a search behind the ramp" in page


def test_a_second_run_comes_from_the_cache_and_keeps_what_it_cost(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("ssc_ensemble.experiments.runner._backend", None)  # no job can run
    run_studies(TINY, tmp_path, first_seed=3)
    for name in ("results.csv", "manifest.json"):
        assert (tmp_path / name).read_text() == (folder / name).read_text()
    timings = json.loads((tmp_path / "manifest.json").read_text())["timings"]
    assert timings["seconds"] > 0 and timings["worker_seconds"]["make_detector"] > 0


def test_a_folder_that_is_not_ours_is_refused_before_any_work(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="results.csv.*--force"):
        run_studies(TINY, tmp_path)
    with pytest.raises(OSError, match="results.csv/inside"):
        run_studies(TINY, tmp_path / "results.csv/inside")
    assert (tmp_path / "results.csv").read_text() == "mine"
    run_studies(TINY, tmp_path, force=True, studies=[])
    run_studies(TINY, tmp_path, studies=[])  # it is ours now


@pytest.mark.parametrize("name", ["shuffle9", "contrast"])
def test_the_reproduction_measures_the_detector_that_protect_ships(tmp_path, digits, name):
    cache = Cache(tmp_path)
    lab, _ = _stock_lab(replace(TINY, significance_images=200), (7,), digits, cache)
    jobs = lab.defense(DEFENSES[name])
    for job in (job for wave in missing_jobs(jobs, cache) for job in wave):
        cache.compute(job)
    classifier, measured = cache.resolve(jobs)
    data = digits.subset(TINY.train_images)
    (shipped,) = ssc.protect(
        classifier, data, [name], schedule=TINY.detector_schedule, seed=7
    ).detectors
    for ours, theirs in zip(measured.get_weights(), shipped.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_members_votes_give_the_ensembles_verdict_and_the_librarys_rates(ensemble, digits):
    x, y = digits.x_test[:200], digits.y_test[:200]
    x_adv = ssc.attacks.fgsm(ensemble.classifier, x, y, 0.1)
    norms = ssc.metrics.perturbation_norms(x, x_adv)
    clean, attacked = (
        [judge((member,), {"x_adv": images, "y": y, **norms}) for member in ensemble.members]
        for images in (x, x_adv)
    )
    before, after = ensemble.detect(x), ensemble.detect(x_adv)
    assert 0 < after.flagged.mean() < 1
    np.testing.assert_array_equal(verdict_of(attacked).flagged, after.flagged)
    found = {each.metric: each.tally for each in attack_outcome(clean, attacked)}
    for metric, rate in {
        "success_rate": ssc.metrics.success_rate(before, after, y),
        "undetected_error": ssc.metrics.undetected_error(before, after, y),
        "tpr": ssc.metrics.true_positive_rate(after, y),
    }.items():
        assert (found[metric].sums[0], found[metric].counts[0]) == (rate.count, rate.total)


def test_the_joint_steps_norms_clipped_and_not(ensemble, digits):
    data = {"x": np.rint(255 * digits.x_test[:40]).astype("u1"), "y": digits.y_test[:40]}
    found = joint_steps(tuple(ensemble.members), data, 40, (0.4, 0.8))
    x_adv = ssc.attacks.joint_fgsm(ensemble, digits.x_test[:40], data["y"], 0.4)
    won = np.isfinite(found["l2"][0])
    expected = ssc.metrics.perturbation_norms(digits.x_test[:40], x_adv)["l2"]
    np.testing.assert_allclose(found["l2"][0][won], expected[won], rtol=1e-4)
    small, large = found["l2_unclipped"][:, won & np.isfinite(found["l2_unclipped"]).all(axis=0)]
    assert len(small) and large == pytest.approx(2 * small, rel=1e-4)
    assert small.mean() > expected[won].mean()


@pytest.mark.parametrize(
    "version, success", [(1, "17.3%† [15.0, 19.8] 172/995"), (2, "20.2% [16.5, 24.4]")]
)
def test_stored_results_open_whole(tmp_path, version, success):
    # Part of a real run's rows, with noise in place of its pictures.
    shutil.unpack_archive(
        Path(__file__).parent / f"fixtures/results-format-{version}.zip", tmp_path
    )
    results = Results.read(tmp_path)
    assert len(results.rows) == len(pd.read_csv(tmp_path / "results.csv"))
    assert str(results.one("headline", "success_rate", T9, attack="pgd")) == success
    assert results.audited(T9, 0.05).value < results.audited(T9, 0.3).value == 1
    write_report(tmp_path)
    decided = set(pd.read_csv(tmp_path / "tables/claims.csv")["Verdict"]) - {"inconclusive"}
    assert bool(decided) == (version == 2)  # format 1 cannot show the luck of training


def test_names_stay_text_in_csv_and_latex():
    table = pd.DataFrame({"a_b": ["=1+1", "-2.5", "-x", r"\input{x} 5% & ε"]})
    assert to_csv(table).splitlines()[1:4] == ["'=1+1", "-2.5", "'-x"]
    assert r"\textbackslash{}input\{x\} 5\% \& $\varepsilon$" in to_latex(table)
    assert r"a\_b" in to_latex(table)


@pytest.mark.parametrize(
    "dataset, classes, convolutions", [("cifar10", 10, 13), ("cifar100", 100, 16)]
)
def test_cifar_is_a_row_of_settings(dataset, classes, convolutions):
    lab = Lab(settings_for(dataset), None, None, 8, (32, 32, 3), classes, (0,), 0)
    recipe = lab.classifier().arguments["recipe"]
    x, y = stripes(8, lab.shape)
    schedule = replace(recipe.schedule, epochs=1)
    classifier = recipe.build(lab.shape)
    model = train_detector(T9_DISJOINT.detector, classifier, x / np.float32(255), y, schedule)
    assert model.layers[-1].input_shape == (None, 30, 30, 3)
    activations = ssc.models.layer_activations(model, x / 255)
    assert (len(activations), activations[-1].shape) == (convolutions + 3, (8, classes))
    assert len(list(published(dataset))) == 66


@pytest.mark.parametrize("dataset, trainings", [("cifar10", 6), ("cifar100", 7)])
def test_the_main_cifar_networks_train_equally_long(dataset, trainings):
    lab = Lab(settings_for(dataset), None, None, 8, (32, 32, 3), 10, (0,), 0)
    specs = (NONE, SECOND_SEED, T4, T9, CONTRAST, UNFILTERED, SSCNET)
    jobs = {job.key: job.arguments for spec in specs for job in lab.defense(spec)}
    schedules = {job.get("schedule") or job["recipe"].schedule for job in jobs.values()}
    assert (len(schedules), len(jobs)) == (1, trainings)
    assert lab.defense(T9_DISJOINT)[1].arguments["schedule"].epochs < schedules.pop().epochs


@pytest.mark.parametrize(
    "dataset, target", [("mnist", "4"), ("cifar10", "cat"), ("cifar100", "cloud")]
)
def test_figure_1_aims_at_the_papers_class(dataset, target):
    assert class_name(dataset, settings_for(dataset).gradient_target) == target


@pytest.mark.parametrize("profile", ["quick", "paper"])
def test_only_the_narrow_vggs_leave_the_papers_optimizer(profile):
    schedules = [v for v in vars(settings_for("cifar100", profile)).values() if type(v) is Schedule]
    assert [schedule.muon_rate for schedule in schedules] == [0] * 4
