"""The ensemble paper's tables and figures."""

import numpy as np

from .. import plots, tables
from ..page import Exhibit, Section
from ..results import Results, attack_label
from ..tables import attacks_by_defense, beside_published, pivot
from .shared import scale, series


def detection(results: Results) -> Section:
    ours = scale(results)
    success = results.select("detection", "success_rate", attacker="white-box")
    clean = [*results.select("clean", "accuracy"), *results.select("clean", "fpr")]
    return Section(
        "The ensemble paper",
        [
            "These attackers ignore the detector. White-box means that the attack sees the "
            "classifier (the paper's zero knowledge); transfer means that it sees only a "
            "substitute of another architecture. BIM and PGD take the paper's step of one grey "
            "level, and “full” ones a step of 2.5 ε / steps.",
            Exhibit(
                "tiles",
                "Split-and-shuffle (Figures 5 and 7)",
                plots.image_rows(results.picture("tiles")),
            ),
            Exhibit("accuracy", f"Clean accuracy. {ours}", beside_published(results, "III", "V")),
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
                    series(success, "defense", lambda r: attack_label(r["attack"], r["eps"])),
                    "success rate",
                ),
            ),
            "Our FPR is the flagged share of clean test images, so it cannot depend on the attack. "
            "The published one does, and we could not find a definition under which it would.",
            Exhibit(
                "detection",
                f"True and false positive rates. {ours}",
                beside_published(results, "IV", "VI"),
            ),
            Exhibit(
                "comparison",
                f"Success rate against each detector. {ours}",
                beside_published(results, "VII"),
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
    gradients = results.picture("gradients")
    gradients = {"classifier" if name == "none" else name: maps for name, maps in gradients.items()}
    cka = series(results.select("similarity", "cka"), "defense", lambda row: row["setting"])
    groups = {
        "Split-and-shuffle (Figure 9)": ("shuffle4", "shuffle9"),
        "Contrast (Figure 11)": ("contrast", "random-mask"),
    }
    cka_panels = {
        title: {name: cka[name] for name in ("reinit", "untrained", *names)}
        for title, names in groups.items()
    }
    theta5 = [
        row
        for metric in ("accuracy", "mean_cka", "masked")
        for row in results.select("theta5", metric)
    ]
    trade_off = series(
        [row | {"line": tables.metric(row)} for row in theta5 if row["metric"] != "masked"],
        "line",
        lambda row: row["setting"],
    )
    return Section(
        "How different the detectors are",
        [
            Exhibit(
                "gradients",
                "The loss gradient at each pixel (Figure 1)",
                plots.image_rows(gradients, signed=gradients.keys() - {"clean"}),
            ),
            Exhibit(
                "cka",
                "Linear CKA with the classifier, layer by layer",
                plots.panels(cka_panels, "layer", "linear CKA", percent=False),
            ),
            Exhibit(
                "cka",
                "Mean CKA over the layers",
                pivot(
                    results.select("similarity", "mean_cka"),
                    "Network",
                    tables.defense,
                    tables.metric,
                ),
                folded=True,
            ),
            Exhibit(
                "theta5",
                "The contrast detector's accuracy and mean CKA against θ5 = k N (Figure 12)",
                plots.lines(trade_off, "k", "accuracy, or CKA", percent=False),
            ),
            Exhibit(
                "theta5",
                "The same, with the share of neurons masked",
                pivot(theta5, "k", lambda row: row["setting"], tables.metric),
            ),
        ],
    )


def joint_step(results: Results) -> Section:
    success = series(results.select("joint", "success_rate"), "defense", "eps")
    images, captions = {}, {}
    for name, points in success.items():
        least = results.picture(f"least-{name}")
        found = np.isfinite(least["l2"])
        for label, key in ((f"{name}: clean", "clean"), (f"{name}: attacked", "attacked")):
            images[label] = np.where(found[:, None, None, None], least[key], 1)
        captions[f"{name}: attacked"] = [
            f"η {eta:g}, L2 {norm:.2f}" if np.isfinite(norm) else f"η {eta:g}: none"
            for eta, norm in zip(points, least["l2"], strict=True)
        ]
    return Section(
        "The paper's joint step",
        [
            "The paper's perfect-knowledge attacker takes one step of size η along both members' "
            "gradient signs. The norms in its Table VIII grow like the running sum of η, as if "
            "each column's perturbation were added to the last. Each of ours starts from the "
            "clean image.",
            Exhibit(
                "joint-step",
                "Success against η (Figures 14 and 15)",
                plots.lines(success, "η", "success rate"),
            ),
            Exhibit(
                "least-perturbed",
                "The least-perturbed successful example for each η",
                plots.image_rows(images, captions),
            ),
            Exhibit(
                "least-l2",
                f"Its L2 norm. {scale(results)}",
                beside_published(results, "VIII", "IX"),
            ),
        ],
    )
