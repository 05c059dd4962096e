"""SSCNets, alone and in front of the ensemble."""

from typing import Any

from .. import plots, tables
from ..page import Exhibit, Section
from ..results import Results
from ..tables import attacks_by_defense, pivot
from .shared import scale, series


def filters(results: Results) -> Section:
    def by_mode(study: str, name: str, x: str) -> dict[str, Any]:
        return {
            mode: series(results.select(study, "accuracy", attack="fgsm", attacker=mode), name, x)
            for mode in ("white-box", "transfer")
        }

    curves = by_mode("ssc", "defense", "eps")
    for row in results.select("ssc", "accuracy", attack=""):
        for lines in curves.values():
            lines[row["defense"]] = {0.0: row["number"]} | lines[row["defense"]]
    sweep = [
        row | {"case": tables.attack_and_mode(row)}
        for row in results.select("threshold", "accuracy")
    ]
    return Section(
        "SSCNets",
        [
            "Each network is trained behind its filter, on clean images only. The paper's text "
            "gives no numbers to set beside these. The attacks here follow the layer's true "
            "gradient, which a steep gate makes a poor guide; the audit below does better. "
            f"{scale(results, 'ssc_network')} CW runs up to {results.settings['ssc_cw_steps']} "
            "steps for each constant.",
            Exhibit(
                "ssc-layer",
                "What the selective layer (filter2) does to clean and attacked images",
                plots.image_rows(results.picture("ssc")),
            ),
            Exhibit("ssc-fgsm", "Accuracy under FGSM", plots.panels(curves, "ε", "accuracy")),
            Exhibit(
                "ssc-accuracy",
                "Accuracy under every attack",
                attacks_by_defense(results, "ssc", "accuracy"),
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
            ),
            Exhibit(
                "ssc-norms",
                "Mean sum of squares of the successful perturbations",
                attacks_by_defense(results, "ssc", "sum_of_squares"),
                folded=True,
            ),
            Exhibit(
                "threshold",
                "The threshold t, with a network trained for each value",
                plots.lines(series(sweep, "case", "setting"), "t", "accuracy"),
            ),
            Exhibit(
                "threshold",
                "Accuracy for each t",
                pivot(sweep, "t", lambda row: row["setting"], tables.attack_and_mode),
                folded=True,
            ),
        ],
    )


def ablation(results: Results) -> Section:
    errors = results.select("ablation", "undetected_error")
    names = {row["defense"] for row in errors}
    errors += [
        row
        for row in results.select("audit", "undetected_error", attack="audit")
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
                        errors, "defense", lambda r: tables.attack_and_mode(r).replace(", ", "\n")
                    ),
                    "undetected error",
                ),
            ),
            Exhibit(
                "ablation-clean",
                "On clean images",
                pivot(clean, "Metric", tables.metric, tables.defense),
            ),
            Exhibit(
                "ablation",
                "Undetected error",
                pivot(errors, "Attack", tables.attack_and_mode, tables.defense),
            ),
        ],
    )
