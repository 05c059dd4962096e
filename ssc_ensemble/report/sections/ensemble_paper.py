"""The ensemble paper's tables and figures."""

import numpy as np

from ...experiments.catalog import CONTRAST, NONE, RANDOM_MASK, SECOND_SEED, T4, T9, UNTRAINED
from ...experiments.class_names import class_name
from .. import charts, plots, tables
from ..page import Exhibit, Section
from ..results import Results, attack_label
from ..tables import attacks_by_defense, beside_published, pivot
from .shared import scale, series, titled


def detection(results: Results) -> Section:
    ours = scale(results)
    success = results.select("detection", "success_rate", attacker="white-box")
    clean = [*results.select("clean", "accuracy"), *results.select("clean", "fpr")]
    return Section(
        "The ensemble paper",
        [
            "These attackers ignore the detector. White-box means that the attack sees the "
            "classifier (the paper's zero knowledge); transfer means that it sees only a "
            "substitute of another architecture. The paper's step for BIM and PGD is one grey "
            "level, which is weak; the full step is 2.5 ε / steps.",
            Exhibit(
                "tiles",
                "Split-and-shuffle (Figures 5 and 7)",
                plots.image_rows(titled(results.picture("tiles"))),
                folded=True,
            ),
            Exhibit(
                "accuracy",
                f"Clean accuracy. {ours}",
                beside_published(results, "III", "V"),
                folded=True,
            ),
            Exhibit(
                "detectors",
                "Each detector's own accuracy, and the clean images that it flags",
                pivot(clean, "Detector", tables.defense, tables.metric),
                folded=True,
            ),
            Exhibit(
                "success",
                "Success of white-box attacks on the classifier (Figures 10 and 13)",
                plots.bars(
                    series(
                        success,
                        "title",
                        lambda r: attack_label(r["attack"], r["eps"]).replace(" (", "\n("),
                    ),
                    "success rate",
                ),
            ),
            "Our FPR is the flagged share of clean test images, so it cannot depend on the attack. "
            "The published one does, and we could not find a definition under which it would.",
            Exhibit(
                "detection",
                f"True and false positive rates. {ours}",
                beside_published(results, "IV", "VI"),
                folded=True,
            ),
            Exhibit(
                "comparison",
                f"Success rate against each detector. {ours}",
                beside_published(results, "VII"),
                folded=True,
            ),
            "At the paper's κ of 0.2, CW stops just across the classifier's boundary, where a "
            "detector is seldom fooled. A larger κ pushes further, and so compares the detectors.",
            Exhibit(
                "cw-confidence",
                "Success rate of CW at each confidence κ",
                pivot(
                    results.select("cw-confidence", "success_rate"),
                    "Defense",
                    tables.defense,
                    lambda row: f"κ = {float(row['setting']):g}",
                ),
            ),
            Exhibit(
                "controls",
                "Success rate against every detector and control",
                attacks_by_defense(results, "comparison", "success_rate"),
                folded=True,
            ),
            Exhibit(
                "both-modes",
                "Success rate of every attack, white-box and by transfer",
                attacks_by_defense(results, "detection", "success_rate"),
                folded=True,
            ),
            Exhibit(
                "norms",
                "Mean L2 norm of the successful perturbations",
                attacks_by_defense(results, "detection", "l2"),
                folded=True,
            ),
        ],
    )


def diversity(results: Results) -> Section:
    gradients = titled(results.picture("gradients"))
    cka = series(
        results.select("similarity", "cka"), "title", lambda row: f"{float(row['setting']):g}"
    )
    groups = {
        "Split-and-shuffle (Figure 9)": (T4, T9),
        "Contrast (Figure 11)": (CONTRAST, RANDOM_MASK),
    }
    cka_panels = {
        title: {spec.title: cka[spec.title] for spec in (SECOND_SEED, UNTRAINED, *specs)}
        for title, specs in groups.items()
    }
    mean_cka = results.select("similarity", "mean_cka")
    return Section(
        "How different the detectors are",
        [
            *_target_gradients(results),
            Exhibit(
                "gradients",
                f"The true label's loss gradient in each network; “{NONE.title}” is the classifier",
                plots.image_rows(gradients, signed=gradients.keys() - {"clean"}),
                folded=True,
            ),
            Exhibit(
                "cka",
                "Linear CKA with the classifier, layer by layer",
                plots.panels(cka_panels, "layer", "linear CKA", percent=False),
            ),
            Exhibit(
                "cka",
                "Mean CKA over the layers",
                pivot(mean_cka, "Network", tables.defense, tables.metric),
                folded=True,
            ),
            *_theta5(results),
        ],
    )


def _target_gradients(results: Results) -> list[Exhibit]:
    if not (found := results.picture("target-gradients")):
        return []
    gradients = {
        "classifier's gradient": found["classifier"],
        "detector's, on the tiles": found["detector_on_tiles"],
        "detector's, mapped back": found["detector"],
    }
    rows = {"image": found["image"], "its tiles": found["tiles"]} | gradients
    target = class_name(results.settings["dataset"], results.settings["gradient_target"])
    caption = (
        f"The loss gradient for the target class “{target}”, in the image's domain and in that "
        "of four disjoint tiles (Figure 1)"
    )
    return [Exhibit("target-gradients", caption, plots.image_rows(rows, signed=gradients))]


def _theta5(results: Results) -> list[Exhibit]:
    accuracy, cka, masked = (
        results.select("theta5", m) for m in ("accuracy", "mean_cka", "masked")
    )
    lines = series(
        [row | {"line": tables.metric(row)} for row in accuracy + cka], "line", "setting"
    )
    points = {
        f"k = {x['setting']}": (x["number"], y["number"])
        for x, y in zip(accuracy, cka, strict=True)
    }
    return [
        Exhibit(
            "theta5",
            "Contrast's accuracy and mean CKA against θ5 = k N (Figure 12a)",
            plots.lines(lines, "k", "accuracy, or CKA", percent=False),
            folded=True,
        ),
        Exhibit(
            "theta5-trade-off",
            "Contrast's accuracy against its mean CKA, with 95% intervals (Figure 12b)",
            charts.accuracy_against_cka(points),
        ),
        Exhibit(
            "theta5",
            "The same, with the share of neurons masked",
            pivot(accuracy + cka + masked, "k", tables.setting, tables.metric),
            folded=True,
        ),
    ]


def joint_step(results: Results) -> Section:
    success = series(results.select("joint", "success_rate"), "title", "eps")
    images, captions = {}, {}
    for spec in (T4, T9, CONTRAST):
        least = results.picture(f"least-{spec.name}")
        found = np.isfinite(least["l2"])
        for key in ("clean", "attacked"):
            images[f"{spec.title}: {key}"] = np.where(found[:, None, None, None], least[key], 1)
        captions[f"{spec.title}: attacked"] = [
            f"η {eta:g}, L2 {norm:.2f}" if np.isfinite(norm) else f"η {eta:g}: none"
            for eta, norm in zip(success[spec.title], least["l2"], strict=True)
        ]
    return Section(
        "The paper's joint step",
        [
            "The paper's perfect-knowledge attacker takes one step of size η along both members' "
            "gradient signs. Its equation does not clip the result, so its norms are judged "
            "against our unclipped ones; the success rates and pictures here are clipped to real "
            "images. Table VIII grows like the running sum of η, as if each column's perturbation "
            "were added to the last. Each of ours starts from the clean image.",
            Exhibit(
                "joint-step",
                "Success against η (Figures 14 and 15)",
                plots.lines(success, "η", "success rate"),
            ),
            Exhibit(
                "least-perturbed",
                "The first seed's least-perturbed successful example for each η",
                plots.image_rows(images, captions),
                folded=True,
            ),
            Exhibit(
                "least-l2",
                f"The least L2 norm, unclipped and clipped (Tables VIII and IX). {scale(results)}",
                beside_published(results, "VIII", "IX"),
                folded=True,
            ),
        ],
    )
