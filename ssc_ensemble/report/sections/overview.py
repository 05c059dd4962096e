"""The summary, the claims and the record of the run."""

import pandas as pd

from .. import tables
from ..claims import RULES, SMALLER_NETWORKS
from ..page import Exhibit, Section
from ..results import Results
from .shared import both_scales, scale


def summary(results: Results, claims: pd.DataFrame) -> Section:
    settings, data = results.settings, results.manifest["data"]
    eps = settings["comparison_eps"]
    pgd = results.one("headline", "success_rate", defense="shuffle9", attack="pgd")
    audit = results.one("audit", "success_rate", defense="shuffle9", attack="audit")
    counts = claims["Verdict"].str.replace(r"(with the seed).*", r"\1", regex=True).value_counts()
    judged = "; ".join(f"{verdict} ({count})" for verdict, count in counts.items())
    seeds = len(results.manifest["seeds"])
    items: list[str | Exhibit] = [
        f"Against the split-and-shuffle ensemble (T9) at ε = {eps:g}, the paper's PGD succeeds on "
        f"{pgd.value:.1%} of the images, and an attacker who knows the defense on "
        f"{audit.value:.1%}. The verdicts on the papers' {len(claims)} claims and figures: "
        f"{judged}.",
        Exhibit(
            "headline",
            f"The paper's attacker beside the audit. {both_scales(results)}",
            tables.headline(results),
        ),
        "Success is the share of rightly classified images that end up accepted with a wrong "
        "label. Undetected error is that share of all images, clean mistakes included. "
        + (
            "A rate is followed by its 95% interval and its count."
            if seeds == 1
            else f"A number is the mean ± the standard deviation over {seeds} seeds; results.csv "
            "has each seed's interval and count."
        ),
    ]
    if results.is_sample:
        items.insert(
            0,
            f"Full MNIST was not available, so this run used {data['name']}: "
            f"{data['train_images']:,} training and {data['test_images']:,} test digits. It draws "
            "no verdict on either paper.",
        )
    return Section("Summary", items)


def claims(results: Results, table: pd.DataFrame) -> Section:
    in_words = ~table["Claim"].str.startswith("Table")
    return Section(
        "The claims",
        [
            *RULES,
            *([] if results.settings["full_size"] else [SMALLER_NETWORKS]),
            Exhibit("claims", f"Claims in words. {both_scales(results)}", table[in_words]),
            Exhibit(
                "claims-figures",
                f"Published figures. {scale(results)}",
                table[~in_words].drop(columns="Paper"),
            ),
        ],
    )


def provenance(results: Results) -> Section:
    manifest = results.manifest
    facts = [
        (part.capitalize(), ", ".join(f"{key} {value}" for key, value in manifest[part].items()))
        for part in ("data", "versions", "hardware")
    ]
    return Section(
        "This run",
        [
            Exhibit(
                "run", "manifest.json has every setting", pd.DataFrame(facts, columns=["", "Value"])
            ),
            "The papers: Ali et al., “SSCNets: Robustifying DNNs using Secure Selective "
            "Convolutional Filters” (arXiv 1811.01443), and Alam et al., “Resisting Adversarial "
            "Attacks in Deep Neural Networks using Diverse Decision Boundaries” (arXiv "
            "2208.08697).",
        ],
    )
