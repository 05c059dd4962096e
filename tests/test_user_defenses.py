"""`reproduce --defense`: a user's own defense beside the papers'."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import behind, random_linear
from keras import layers

import ssc_ensemble as ssc
from ssc_ensemble.data.identity import pack_digests
from ssc_ensemble.experiments import UserDefense, run_studies, settings_for
from ssc_ensemble.experiments.catalog import DEFENSES, NONE, defense_named, user_spec
from ssc_ensemble.experiments.jobs import Cache
from ssc_ensemble.experiments.measures import clean_behaviour, headline_attacks, under_attack
from ssc_ensemble.experiments.reproduce import _stock_lab
from ssc_ensemble.experiments.runner import missing_jobs
from ssc_ensemble.experiments.studies import adaptive, user
from ssc_ensemble.experiments.user_defenses import store_defenses
from ssc_ensemble.report.reproduction import write_report
from ssc_ensemble.report.results import Results
from ssc_ensemble.report.sections import overview
from ssc_ensemble.report.tables import WARNING
from ssc_ensemble.training import Schedule
from ssc_ensemble.training.checkpoints import cache_folder

SMALL = replace(
    settings_for("mnist", "quick"),
    classifier_schedule=Schedule(3, 16),
    substitute_schedule=Schedule(1, 16, learning_rate=0.003),
    train_images=600,
    test_images=60,
    attack_images=30,
    audit_images=8,
    audit_effort=0.05,
)
AWKWARD = r"=<b>$\oops$_&.keras"


def undefended(lab):
    """The papers' classifier, measured as the headline does."""
    yield from clean_behaviour(lab.pairings(NONE), study="headline", defense=NONE.name)
    for attack in headline_attacks(lab):
        yield under_attack(lab, NONE, attack, study="headline")
    yield from adaptive._three_attackers(lab, NONE)


@pytest.fixture(scope="module")
def run(tmp_path_factory, digits):
    """A small run's folder and defenses. One of them is the papers' own classifier."""
    cache = Cache(cache_folder())
    job = _stock_lab(SMALL, (0,), digits, cache)[0].classifier()
    for wave in missing_jobs([job], cache):
        cache.compute(*wave)
    twin, images = cache.load(job), keras.Input((28, 28, 1))
    defenses = [
        UserDefense("none", twin, "a" * 64),
        UserDefense(AWKWARD, keras.Model(images, keras.ops.stop_gradient(twin(images))), "b" * 64),
        UserDefense("flat", keras.Model(images, twin(flattened(images))), "c" * 64),
    ]
    out = tmp_path_factory.mktemp("results")
    run_studies(SMALL, out, defenses=defenses, studies=[undefended, user.study])
    return out, defenses


def flattened(images):
    """The same images, with a gradient that exists and is zero."""
    return keras.ops.stop_gradient(images) + 0 * images


def test_a_users_defense_meets_the_same_attacks_on_the_same_images(run):
    rows = pd.read_csv(run[0] / "results.csv").query("attacker != 'grey-box'")
    ours, theirs = (
        rows[rows["defense"] == name].drop(columns="defense").reset_index(drop=True)
        for name in ("none", "user:none")
    )
    assert {"fgsm", "pgd", "pgd-full", "audit"} <= set(theirs["attack"])
    assert set(theirs["seed"]) == {0}
    labels = ["study", "attack", "eps", "metric", "setting"]
    ours, theirs = (each.sort_values(labels, ignore_index=True) for each in (ours, theirs))
    pd.testing.assert_frame_equal(theirs[labels], ours[labels])
    # The audit also tries transfer on a user's defense.
    papers = ours["attack"] != "audit"
    pd.testing.assert_frame_equal(theirs[papers], ours[papers])
    audited = ~papers & (ours["metric"] == "undetected_error")
    assert list(theirs["n"][audited]) == [8, 8]
    assert (theirs["value"][audited] >= ours["value"][audited]).all()


def test_the_page_shows_them_with_their_warnings_and_no_verdict_moves(
    run, cli, tmp_path, monkeypatch
):
    """The rows join a full run's, with no model at hand."""
    shutil.unpack_archive(Path(__file__).parent / "fixtures/results-format-2.zip", tmp_path)
    write_report(tmp_path)
    decided = ("claims", "claims-figures", "findings", "answers")
    before = [(tmp_path / f"tables/{name}.csv").read_text("utf-8") for name in decided]
    rows = pd.read_csv(run[0] / "results.csv", dtype=str).query("defense != 'none'")
    rows.to_csv(tmp_path / "results.csv", mode="a", header=False, index=False)
    manifest, mine = (json.loads((f / "manifest.json").read_text()) for f in (tmp_path, run[0]))
    manifest |= {key: mine[key] for key in ("audit_warnings", "user_defenses")}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))

    monkeypatch.setattr("ssc_ensemble.experiments.run_studies", lambda *_, **__: None)
    status, text, _ = cli("reproduce", "mnist", "--out", tmp_path)
    assert (status, text.count("may be overrated: "), WARNING in text) == (0, 2, False)
    headline = pd.read_csv(tmp_path / "tables/headline.csv", index_col="Defense").fillna("")
    assert [(tmp_path / f"tables/{name}.csv").read_text("utf-8") for name in decided] == before
    assert list(headline.index[-3:]) == ["Yours: none", f"Yours: {AWKWARD}", "Yours: flat"]
    assert list(headline["Seeds"][-3:]) == [1, 1, 1]
    assert headline.filter(like="Audit").stack().str.contains("%").all()
    assert headline.loc["No defense", WARNING] == ""
    assert "papers' attacks cannot run" in headline.loc[f"Yours: {AWKWARD}", WARNING]
    assert "gradient" in headline.loc["Yours: flat", WARNING]
    for bars in overview._panels(Results.read(tmp_path)).values():
        assert list(bars)[-1] == "Yours: flat (may be overrated)"
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;b&gt;" in page and "<b>" not in page and "b" * 64 in page
    assert not re.search(r"\b(nan|None)\b", re.sub('"data:.*?"', "", page))


def test_results_are_cached_by_content_and_not_by_name(run, tmp_path, monkeypatch):
    monkeypatch.setattr("ssc_ensemble.experiments.runner._backend", None)  # no job can run
    renamed = replace(run[1][0], name="other")
    run_studies(SMALL, tmp_path, defenses=[renamed, renamed], studies=[user.study])
    assert set(pd.read_csv(tmp_path / "results.csv")["defense"]) == {"user:other"}
    with pytest.raises(TypeError, match="not callable"):
        run_studies(
            SMALL, tmp_path, defenses=[replace(renamed, sha256="d" * 64)], studies=[user.study]
        )


def test_no_name_collides(classifier, digits, tmp_path):
    assert all(defense_named(user_spec(name).name).is_users for name in DEFENSES)
    assert not any(spec.is_users for spec in DEFENSES.values())
    alike = [UserDefense("model.keras", classifier, digit * 64) for digit in "12"]
    stored = store_defenses(alike, digits.subset(50, 50), Cache(tmp_path))
    assert [each.spec.name for each in stored] == [
        "user:model.keras (11111111)",
        "user:model.keras (22222222)",
    ]


def test_a_guard_keeps_its_rule_in_another_range_and_its_record(classifier, digits, tmp_path):
    brightness = keras.Sequential([keras.Input((28, 28, 1)), layers.GlobalAveragePooling2D()])
    guard = ssc.Ensemble(
        behind(classifier, layers.Rescaling(1 / 255)),
        [ssc.ScoreDetector(brightness, 40)],
        (0, 255),
        min_margin=1,
        trained_on=pack_digests(digits.x_test[:7]),
    )
    data, cache = digits.subset(50, 50), Cache(tmp_path)
    (stored,) = store_defenses([UserDefense("guard", guard, "e" * 64)], data, cache)
    found, expected = cache.load(stored.job).detect(data.x_test), guard.detect(255 * data.x_test)
    assert 0 < expected.flagged.mean() < 1
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert stored.record()["trained_on_test"] == 7


def test_a_defense_that_does_not_fit_is_refused_before_any_training(
    cli, classifier, tmp_path, monkeypatch
):
    class Began(Exception):
        pass

    def begin(*_):
        raise Began

    monkeypatch.setattr("ssc_ensemble.experiments.reproduce.run_jobs", begin)
    scaled = behind(classifier, layers.Rescaling(1 / 255, -0.004), layers.ReLU())
    shifted = keras.Model(
        classifier.inputs[0], keras.ops.take(classifier.outputs[0], np.roll(range(10), 1), axis=1)
    )
    (tmp_path / "junk.keras").write_text("junk")
    command = "reproduce", "mnist", "--profile", "quick", "--out", tmp_path / "out", "--defense"
    for name, model, words in [
        ("absent", None, "no such file"),
        ("junk", None, "cannot load"),
        ("small", random_linear((4, 4, 1), 10)[0], "shape"),
        ("few", random_linear((28, 28, 1), 3)[0], "3 classes, but mnist-sample has 10"),
        ("scaled", scaled, "0 to 255. Save a model"),
        ("shifted", shifted, "another class order. Save a model"),
    ]:
        if model:
            model.save(tmp_path / f"{name}.keras")
        status, text, error = cli(*command, tmp_path / f"{name}.keras")
        (line,) = [line for line in error.splitlines() if line.startswith("error:")]
        assert (status, text, f"{name}.keras: " in line, words in line) == (1, "", True, True), line
        assert set(re.findall(r"--[\w-]+", line)) <= {"--no-check-accuracy"}
    with pytest.raises(Began):
        cli(*command, tmp_path / "shifted.keras", "--no-check-accuracy")
