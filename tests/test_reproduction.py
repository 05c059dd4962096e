import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import stripes

import ssc_ensemble as ssc
from ssc_ensemble import Rate
from ssc_ensemble.experiments import run_studies, settings_for
from ssc_ensemble.experiments.lab import Lab
from ssc_ensemble.experiments.measures import rate_row
from ssc_ensemble.report import claims
from ssc_ensemble.report.export import to_csv, to_latex
from ssc_ensemble.report.published import published
from ssc_ensemble.report.reproduction import write_report
from ssc_ensemble.report.results import Number, Results
from ssc_ensemble.training import Schedule, fit

TINY = replace(
    settings_for("mnist", "quick"),
    **dict.fromkeys(["classifier_schedule", "detector_schedule", "ssc_schedule"], Schedule(1, 16)),
    substitute_schedule=Schedule(1, 16, learning_rate=0.003),
    disjoint_epoch_factor=1,
    train_images=600,
    test_images=40,
    attack_images=7,
    slow_attack_images=7,
    significance_images=2,
    cka_images=20,
    ssc_thresholds=(0.11,),
    ssc_eps=(0.3,),
    steps=2,
    cw_steps=2,
    ssc_cw_steps=2,
    cw_search_steps=1,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("results")
    run_studies(TINY, out)
    return out


def test_the_whole_reproduction_at_a_tiny_size(folder):
    title, headline = write_report(folder)
    page, rows = (folder / "report.html").read_text("utf-8"), pd.read_csv(folder / "results.csv")
    assert "mnist-sample" in title and title in page
    assert set(rows["dataset"]) == {"mnist-sample"}
    assert set(pd.read_csv(folder / "tables/claims.csv")["Verdict"]) == {"no verdict: mnist-sample"}
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert len(headline) == 6

    for mode in ("white-box", "transfer"):
        assert {"fgsm", "bim", "pgd", "cw", "jsma"} <= set(rows[rows["attacker"] == mode]["attack"])
    rates = rows.dropna(subset=["count", "low", "value"])
    np.testing.assert_allclose(rates["value"], rates["count"] / rates["n"], atol=1e-5)
    assert ((rates["low"] <= rates["value"]) & (rates["value"] <= rates["high"])).all()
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


def test_a_second_run_comes_from_the_cache(folder, tmp_path):
    run_studies(TINY, tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["timings"]["worker_seconds"] == {}
    assert (tmp_path / "results.csv").read_text() == (folder / "results.csv").read_text()


def with_rates(results, shuffle, reinit, audit, seed=0):
    """The tiny run, passed off as a real one with these successes in 1,000."""
    rows = results.rows.assign(seed=seed)
    for where, count in [
        ("study == 'comparison' and defense == 'shuffle9'", shuffle),
        ("study == 'comparison' and defense == 'reinit'", reinit),
        ("attack == 'audit' and defense == 'shuffle9'", audit),
        ("attack == 'audit' and defense == 'reinit'", 1000),
    ]:
        row = rate_row("success_rate", Rate(count, 1000))
        rows.loc[rows.eval(f"{where} and metric == 'success_rate'", engine="python"), list(row)] = (
            list(row.values())
        )
    settings = results.settings | {"profile": "standard", "full_size": True}
    return replace(
        results,
        rows=rows,
        manifest=results.manifest | {"settings": settings, "data": {"name": "mnist"}},
    )


def verdicts(results):
    table = claims.claims_table(results).set_index("Claim")["Verdict"]
    return table["Split-and-shuffle beats reinit, white-box FGSM 0.2"], table[
        "Table VII: shuffle9 success rate, FGSM 0.2"
    ]


def test_verdicts_follow_the_stated_rule(folder):
    results = Results.read(folder)
    assert verdicts(with_rates(results, 150, 400, 150)) == (claims.REPRODUCED,) * 2
    assert verdicts(with_rates(results, 150, 400, 1000)) == (claims.PAPER_ONLY,) * 2
    assert verdicts(with_rates(results, 390, 400, 150)) == (claims.NOT_REPRODUCED,) * 2

    good = with_rates(results, 150, 400, 150)
    smaller = good.manifest | {"settings": good.settings | {"full_size": False}}
    narrow, undertrained = (
        Results(
            good.rows.assign(value=good.rows["value"].mask(good.rows["metric"] == "fpr", fpr)),
            smaller,
            good.arrays,
        )
        for fpr in (0.3, 0.8)
    )
    assert set(verdicts(undertrained)) == {"no verdict: undertrained networks"}
    assert verdicts(narrow) == ("reproduced, at this size", "no verdict: smaller network")
    table = claims.claims_table(narrow)
    unequally_trained = table["Verdict"][table["Claim"].str.contains("beats gradient alignment")]
    assert set(unequally_trained) == {"no verdict: smaller network"}

    both = replace(
        good, rows=pd.concat([good.rows, with_rates(results, 390, 400, 150, seed=1).rows])
    )
    assert verdicts(both)[0] == "changes with the seed: reproduced (1), not reproduced (1)"
    assert (
        str(both.one("comparison", "success_rate", defense="shuffle9", attack="fgsm"))
        == "27.0% ± 17.0"
    )


def test_newcombes_interval_by_hand():
    gap = claims.difference(
        Number("tpr", 0.5, 0.47, 0.62, 0, 0, 0), Number("tpr", 0.2, 0.15, 0.24, 0, 0, 0)
    )
    assert gap[1:4] == pytest.approx((0.3, 0.25, 0.43))


def test_names_stay_text_in_csv_and_latex():
    table = pd.DataFrame({"a_b": ["=1+1", "-2.5", "-x", r"\input{x} 5% & ε"]})
    assert to_csv(table).splitlines()[1:4] == ["'=1+1", "-2.5", "'-x"]
    assert r"\textbackslash{}input\{x\} 5\% \& $\varepsilon$" in to_latex(table)
    assert r"a\_b" in to_latex(table)


@pytest.mark.parametrize(
    "dataset, classes, convolutions", [("cifar10", 10, 13), ("cifar100", 100, 16)]
)
def test_cifar_is_a_row_of_settings(dataset, classes, convolutions):
    lab = Lab(settings_for(dataset), None, None, 8, (32, 32, 3), classes, 0)
    recipe = lab.detector("shuffle9-disjoint").arguments["recipe"]
    model = recipe.build(lab.shape)
    x, y = stripes(8, lab.shape)
    fit(model, x / np.float32(255), y, replace(recipe.schedule, epochs=1))
    activations = ssc.models.layer_activations(model, x / 255)
    assert (len(activations), activations[-1].shape) == (convolutions + 3, (8, classes))
    assert len(list(published(dataset))) == 66


@pytest.mark.parametrize("profile", ["quick", "paper"])
def test_only_the_narrow_vggs_leave_the_papers_optimizer(profile):
    schedules = [v for v in vars(settings_for("cifar100", profile)).values() if type(v) is Schedule]
    assert [schedule.muon_rate for schedule in schedules] == [0] * 4
