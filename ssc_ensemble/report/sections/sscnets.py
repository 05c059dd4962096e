"""SSCNets, alone and in front of the ensemble."""

from typing import Any

from .. import plots, tables
from ..page import Exhibit, Section
from ..results import Results
from ..tables import attacks_by_defense, pivot
from .shared import scale, series


def filters(results: Results) -> Section:
    def under_fgsm(study: str, attacker: str) -> dict[str, Any]:
        clean = [row | {"eps": 0} for row in results.select(study, "accuracy", attack="")]
        attacked = results.select(study, "accuracy", attack="fgsm", attacker=attacker)
        return series(clean + attacked, "title", "eps")

    curves = {mode: under_fgsm("ssc", mode) for mode in ("white-box", "transfer")}
    not_retrained = [
        Exhibit(
            "ssc-not-retrained",
            "The paper's first experiment: filters before a network that was trained without them",
            plots.lines(lines, "ε of white-box FGSM", "accuracy"),
        )
        for lines in filter(None, [under_fgsm("not-retrained", "white-box")])
    ]
    sweep = [
        row | {"case": tables.attack_and_mode(row)}
        for row in results.select("threshold", "accuracy")
    ]
    return Section(
        "SSCNets",
        [
            "Networks are trained on clean images only. The paper's text "
            "gives no numbers to set beside these. The attacks here follow the layer's true "
            "gradient, which a steep gate makes a poor guide; the audit does better. "
            f"{scale(results, 'ssc_network')} CW runs up to {results.settings['ssc_cw_steps']} "
            "steps for each constant.",
            Exhibit(
                "ssc-layer",
                "What the selective layer (filter2) does to clean and attacked images",
                plots.image_rows(results.picture("ssc")),
            ),
            *not_retrained,
            Exhibit(
                "ssc-not-retrained",
                "The same, as numbers",
                attacks_by_defense(results, "not-retrained", "accuracy"),
                folded=True,
            ),
            Exhibit(
                "ssc-fgsm",
                "Accuracy under FGSM, with each network trained behind its filter",
                plots.panels(curves, "ε", "accuracy"),
            ),
            Exhibit(
                "ssc-accuracy",
                "Accuracy under every attack",
                attacks_by_defense(results, "ssc", "accuracy"),
                folded=True,
            ),
            Exhibit(
                "ssc-success",
                "Success rate of every attack",
                attacks_by_defense(results, "ssc", "success_rate"),
                folded=True,
            ),
            Exhibit(
                "ssc-jsma",
                "Success rate of JSMA",
                attacks_by_defense(results, "ssc", "success_rate", attack="jsma"),
                folded=True,
            ),
            Exhibit(
                "ssc-norms",
                "Mean sum of squares of the successful perturbations",
                attacks_by_defense(results, "ssc", "sum_of_squares"),
                folded=True,
            ),
            Exhibit(
                "threshold",
                "The threshold t, with a network briefly trained for each value",
                plots.lines(series(sweep, "case", "setting"), "t", "accuracy"),
                folded=True,
            ),
            Exhibit(
                "threshold",
                "Accuracy for each t",
                pivot(sweep, "t", tables.setting, tables.attack_and_mode),
                folded=True,
            ),
        ],
    )


def ablation(results: Results) -> Section:
    errors = results.select("ablation", "undetected_error")
    names = {row["defense"] for row in errors}
    errors += [
        row
        for row in results.select(
            "audit", "undetected_error", attack="audit", eps=results.settings["comparison_eps"]
        )
        if row["defense"] in names
    ]
    clean = [
        *results.select("ablation", "accuracy", attack=""),
        *results.select("ablation", "fpr", attack=""),
    ]
    return Section(
        "The two papers together",
        [
            "The ensemble paper's network alone, behind SSC, with a T9 detector, and with SSC in "
            f"front of both members. {scale(results)}",
            Exhibit(
                "ablation",
                "Undetected error",
                plots.bars(
                    series(
                        errors, "title", lambda r: tables.attack_and_mode(r).replace(", ", "\n")
                    ),
                    "undetected error",
                ),
            ),
            Exhibit(
                "ablation-clean",
                "On clean images",
                pivot(clean, "Metric", tables.metric, tables.defense),
                folded=True,
            ),
            Exhibit(
                "ablation",
                "Undetected error",
                pivot(errors, "Attack", tables.attack_and_mode, tables.defense),
                folded=True,
            ),
        ],
    )
