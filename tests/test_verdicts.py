"""Every rule, on made-up runs whose answer is known."""

import io
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from ssc_ensemble.experiments import settings_for
from ssc_ensemble.experiments.pooling import COLUMNS, Measure, Observation, Trial
from ssc_ensemble.metrics.jackknife import Tally
from ssc_ensemble.report.claims import judge_claims
from ssc_ensemble.report.figure_claims import judge_figures
from ssc_ensemble.report.findings import answers_table, findings_table
from ssc_ensemble.report.numbers import Number, difference
from ssc_ensemble.report.results import Results
from ssc_ensemble.report.verdicts import ClaimVerdict, Evidence, verdict, within

REPRODUCED, PAPER_ONLY, CONTRADICTED, INCONCLUSIVE = ClaimVerdict
TABLE_VII = {"fgsm": 0.2, "bim": 0.3, "pgd": 0.3}
BEATS = "Fewer attacks pass Shuffle T9 than Second seed"


def rows(study, defense, metric, values, attack="", eps=None, images=2000, **labels):
    """A number's rows. `values` has one for each seed; a single value serves five seeds."""

    def observe(value):
        is_rate = metric not in ("mean_cka", "min_l2_unclipped")
        hits = np.arange(images) < round(value * images)
        yield Observation(metric, Tally.of(hits) if is_rate else Tally.single(value))

    values = np.full(5, values) if np.isscalar(values) else values
    trials = [Trial(frozenset({seed}), (value,)) for seed, value in enumerate(values)]
    labels = {"attacker": "white-box" if attack else ""} | labels
    labels |= {"study": study, "defense": defense, "attack": attack, "eps": eps}
    return list(Measure(observe, trials, labels).rows(lambda inputs: inputs))


def attacked(defense, values):
    return [
        row
        for attack, eps in TABLE_VII.items()
        for row in rows("comparison", defense, "success_rate", values, attack, eps)
    ]


def audited(defense, values, eps=0.3, images=100):
    return [
        row
        for metric in ("undetected_error", "success_rate")
        for row in rows(
            "audit", defense, metric, values, "audit", eps, images, attacker="full-knowledge"
        )
    ]


def run(*parts, data="mnist", **settings):
    text = pd.DataFrame([row for part in parts for row in part], columns=COLUMNS).to_csv()
    manifest = {"settings": asdict(settings_for("mnist")) | settings, "data": {"name": data}}
    return Results.from_csv(io.StringIO(text), manifest, {})


def judged(results, text):
    (claim,) = (c for c in judge_claims(results) + judge_figures(results) if c.text == text)
    return claim


@pytest.mark.parametrize(
    "low, high, expected",
    [(0.1, 0.2, "FOR"), (-0.1, 0.2, "UNSURE"), (0, 0.2, "UNSURE"), (-0.2, -0.1, "AGAINST")]
    + [(0.2, 0.6, "UNSURE"), (0.6, 0.7, "AGAINST"), (np.nan, np.nan, "UNSURE")],
)
def test_an_interval_decides_only_when_it_is_wholly_on_one_side(low, high, expected):
    assert within(Number("tpr", 0, low, high, covers_training=True), 0, 0.5).name == expected
    assert within(Number("tpr", 0, low, high), 0, 0.5) is Evidence.UNSURE


def test_the_four_verdicts():
    assert [[verdict(paper, audit) for audit in Evidence] for paper in Evidence] == [
        [REPRODUCED, PAPER_ONLY, INCONCLUSIVE],
        [CONTRADICTED] * 3,
        [INCONCLUSIVE] * 3,
    ]


@pytest.mark.parametrize(
    "shuffle, audit, expected",
    [
        (0.15, 0.5, REPRODUCED),
        (0.15, 1.0, PAPER_ONLY),
        (0.15, 0.94, INCONCLUSIVE),  # the audit's advantage is near its limit
        (0.6, 1.0, CONTRADICTED),
        (0.4, 1.0, INCONCLUSIVE),
        ([0.1, 0.5, 0.2, 0.6, 0.25], 1.0, INCONCLUSIVE),  # sure on any one seed's images
    ],
)
def test_a_beats_b(shuffle, audit, expected):
    results = run(
        attacked("shuffle9", shuffle),
        attacked("reinit", 0.4),
        audited("shuffle9", audit),
        audited("reinit", 1.0),
    )
    assert judged(results, BEATS).verdict is expected


def test_a_few_images_at_100_percent_do_not_prove_a_tie():
    results = run(audited("shuffle9", 1.0, images=10), audited("reinit", 1.0, images=10))
    gap = difference(*(row["number"] for row in results.select("audit", "undetected_error")))
    assert (gap.value, gap.high) == pytest.approx((0, 1 - 0.025**0.1))


@pytest.mark.parametrize(
    "selective, elsewhere, expected",
    [
        (0.6, [0.3, 0.32, 0.34], PAPER_ONLY),
        (0.6, [0.1, 0.3, 0.5], INCONCLUSIVE),
        (0.1, [0.1, 0.3, 0.5], PAPER_ONLY),
        (0.1, [0.3], INCONCLUSIVE),  # nothing shows what seeds do
    ],
)
def test_one_seed_must_be_beyond_the_luck_seen_elsewhere(selective, elsewhere, expected):
    rates = {"selective-filter1": selective, "selective-filter2": selective, "unfiltered": 0.9}
    results = run(
        *(rows("ssc", name, "success_rate", [rate], "fgsm", 0.3) for name, rate in rates.items()),
        *(audited(name, [1.0]) for name in rates),
        attacked("reinit", elsewhere),
        attacked("gradient-alignment", [0.0, 0.9, 0.0]),
        audited("reinit", [1.0] * len(elsewhere)),
    )
    claim = judged(results, "Fewer white-box FGSM attacks pass SSC than no filter")
    assert claim.verdict is expected


@pytest.mark.parametrize(
    "accuracy, expected",
    [(0.985, REPRODUCED), (0.95, CONTRADICTED), ([0.99, 0.99, 0.93, 0.99, 0.99], INCONCLUSIVE)],
)
def test_a_cost_is_small_only_if_it_surely_is(accuracy, expected):
    results = run(
        rows("clean", "none", "accuracy", 0.99), rows("clean", "contrast", "accuracy", accuracy)
    )
    assert judged(results, "Contrast costs little accuracy").verdict is expected


@pytest.mark.parametrize(
    "joint, audit, expected",
    [
        (0.3, 0.3, REPRODUCED),
        (0.3, 1.0, PAPER_ONLY),
        (0.7, 1.0, CONTRADICTED),
        ([0.1, 0.7, 0.3, 0.6, 0.5], 1.0, INCONCLUSIVE),  # not significant is not a pass
    ],
)
def test_knowing_the_defense_does_not_help(joint, audit, expected):
    results = run(
        *(rows("detection", "shuffle9", "success_rate", 0.4, attack) for attack in TABLE_VII),
        rows("joint", "shuffle9", "success_rate", joint, "joint-fgsm", 0.4),
        audited("shuffle9", audit),
        joint_etas=[0.4],
    )
    text = "Knowing Shuffle T9 does not help the attacker, each at their best"
    assert judged(results, text).verdict is expected


@pytest.mark.parametrize(
    "slope, expected", [(1, PAPER_ONLY), (-1, CONTRADICTED), (0, INCONCLUSIVE)]
)
def test_cka_and_transfer(slope, expected):
    cka = {"reinit": 0.9, "shuffle4": 0.7, "shuffle9": 0.6, "contrast": 0.8}
    results = run(
        *(rows("similarity", name, "mean_cka", value) for name, value in cka.items()),
        *(attacked(name, 0.5 + slope * (value - 0.75)) for name, value in cka.items()),
        *(audited(name, 1.0) for name in cka),
    )
    claim = judged(results, "Lower CKA means less transfer, along a line fitted to four detectors")
    assert (claim.verdict, claim.tested.value) == (expected, pytest.approx(0.3 * slope))
    assert judged(results, "Shuffle T9 has lower CKA than Shuffle T4").verdict is REPRODUCED


@pytest.mark.parametrize("factor, expected", [(1, CONTRADICTED), (3, INCONCLUSIVE)])
def test_longer_training_cannot_contradict_the_paper(factor, expected):
    results = run(
        *(rows("clean", name, "accuracy", 0.9) for name in ("shuffle4", "shuffle9")),
        *(rows("clean", f"shuffle{n}-disjoint", "accuracy", 0.99) for n in (4, 9)),
        disjoint_epoch_factor=factor,
    )
    text = "Overlapping tiles are more accurate than disjoint ones"
    assert judged(results, text).verdict is expected


@pytest.mark.parametrize(
    "rate, expected",
    [(0.0, CONTRADICTED), (0.5, REPRODUCED), (0.58, INCONCLUSIVE), (0.9, CONTRADICTED)],
)
def test_a_baselines_figure_is_judged_on_both_sides(rate, expected):
    results = run(attacked("reinit", rate))  # published: 48%
    assert judged(results, "Second seed: success rate, FGSM 0.2").verdict is expected


@pytest.mark.parametrize(
    "rate, audit, twin, expected",
    [
        (0.01, 0.1, 0.4, REPRODUCED),
        (0.01, 1.0, 0.4, PAPER_ONLY),
        (0.4, 1.0, 0.4, CONTRADICTED),
        (0.0, 1.0, 0.0, INCONCLUSIVE),  # the attack transfers to nothing
    ],
)
def test_the_papers_own_method_may_do_better(rate, audit, twin, expected):
    results = run(attacked("shuffle9", rate), audited("shuffle9", audit), attacked("reinit", twin))
    assert judged(results, "Shuffle T9: success rate, FGSM 0.2").verdict is expected  # 14.6%


@pytest.mark.parametrize(
    "norm, expected", [(7.6, REPRODUCED), (7.3, CONTRADICTED), (9.3, CONTRADICTED)]
)
def test_a_norm_must_come_within_a_tenth(norm, expected):
    values = norm + np.linspace(-0.01, 0.01, 5)  # published: 8.29
    labels = {"attack": "joint-fgsm", "eps": 0.4, "attacker": "joint-step"}
    results = run(rows("joint", "contrast", "min_l2_unclipped", values, **labels))
    assert judged(results, "Contrast: least L2, unclipped, joint step 0.4").verdict is expected


def test_each_claim_is_judged_once_and_our_control_is_no_claim():
    results = run(rows("clean", "shuffle9", "fpr", 0.01))
    claims, figures = judge_claims(results), judge_figures(results)
    assert len({(c.source, c.text) for c in claims + figures}) == len(claims) + 66 - 9
    assert not any("Random mask" in claim.text for claim in claims + figures)
    assert "Does Contrast beat Random mask?" in set(findings_table(results)["Question"])
    claim = judged(results, "Shuffle T9: FPR")
    assert (claim.published, claim.verdict) == ("13.2%", REPRODUCED)
    assert claim.why == "better than published"
    assert sum(each.verdict is not INCONCLUSIVE for each in claims + figures) == 1


@pytest.mark.parametrize(
    "changes, flagged, in_words, why",
    [
        ({"data": "mnist-sample"}, 0.01, INCONCLUSIVE, "mnist-sample"),
        ({"profile": "quick"}, 0.01, INCONCLUSIVE, "quick"),
        ({"full_size": False}, 0.8, INCONCLUSIVE, "undertrained"),
        ({"full_size": False}, 0.3, PAPER_ONLY, "smaller"),
    ],
)
def test_a_run_that_cannot_support_a_verdict_gives_none(changes, flagged, in_words, why):
    results = run(
        attacked("shuffle9", 0.15),
        attacked("reinit", 0.48),
        *(audited(name, 1.0) for name in ("shuffle9", "reinit")),
        rows("clean", "reinit", "fpr", flagged),
        **changes,
    )
    figure = judged(results, "Second seed: success rate, FGSM 0.2")
    assert (judged(results, BEATS).verdict, figure.verdict) == (in_words, INCONCLUSIVE)
    assert why in figure.why


def test_the_first_screen_answers_in_words():
    results = run(
        attacked("none", 0.95),
        *(attacked(name, 0.2) for name in ("shuffle9", "reinit")),
        audited("none", 0.51, 0.05),
        audited("shuffle9", 0.14, 0.05),
        audited("shuffle9", 1.0),
    )
    assert list(map(str, answers_table(results).iloc[0])) == [
        "Shuffle T9",
        "Yes: 20% of attacks succeed, against 95%.",
        "Cannot tell: 20% of attacks succeed, against 20%.",
        "At ε = 0.05, 14% of images get through, against 51% undefended (better). At 0.3, 100% do.",
    ]


def test_the_first_screen_judges_ssc_as_the_claim_does():
    rates = {"selective-filter1": 0.1, "selective-filter2": 0.88, "unfiltered": 0.9}
    results = run(
        *(rows("ssc", name, "success_rate", [rate], "fgsm", 0.3) for name, rate in rates.items()),
        attacked("reinit", [0.3, 0.32, 0.34]),
    )
    assert str(answers_table(results).iloc[-1, 1]) == (
        "Yes: 49% of FGSM attacks at 0.3 on the two filters succeed, against 90%."
    )


def one_seed_on_cifar(rates):
    parts = [attacked(name, [rate]) + audited(name, [1.0]) for name, rate in rates.items()]
    return run(*parts, **asdict(settings_for("cifar10")) | {"comparison_eps": 0.3}, data="cifar10")


@pytest.mark.parametrize(
    "second_seed, rival, expected",
    [(0.2, "No defense", PAPER_ONLY), (0.6, "No defense", INCONCLUSIVE)]
    + [(0.2, "Shuffle T4", INCONCLUSIVE)],
)
def test_one_cifar_seed_decides_only_far_beyond_the_detectors_spread(second_seed, rival, expected):
    rates = {"none": 0.95, "shuffle4": 0.2, "shuffle9": 0.1, "contrast": 0.15}
    results = one_seed_on_cifar(rates | {"reinit": second_seed})
    assert judged(results, f"Fewer attacks pass Shuffle T9 than {rival}").verdict is expected


def test_no_verdict_compares_a_short_training_with_a_long_one():
    rates = dict.fromkeys(("shuffle4", "shuffle9", "contrast", "reinit"), 0.9)
    results = one_seed_on_cifar(rates | {"adversarial-detector": 0.0})
    claim = judged(results, "Fewer attacks pass Shuffle T9 than Adversarial detector")
    assert claim.tested.high < -0.8
    assert (claim.verdict, claim.why) == (
        INCONCLUSIVE,
        "the networks trained for different lengths",
    )
