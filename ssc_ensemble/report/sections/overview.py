"""The summary, the verdicts, our own findings and the record of the run."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from ...experiments.catalog import DEFENSES, defense_named
from .. import charts, tables
from ..findings import answers_table, findings_table
from ..judging import Claim, reason_to_withhold
from ..numbers import ONE_SEED, Number
from ..page import Exhibit, Section
from ..results import Results, attack_label
from ..user_rows import figure_label
from ..verdicts import RULES, ClaimVerdict
from .shared import both_scales, scale

_TERMS = {
    "Success rate": "Of the images that were rightly accepted, the share that an attack gets "
    "accepted with a wrong label.",
    "Undetected error": "The share of all images that end up accepted with a wrong label, clean "
    "mistakes included.",
    "The papers' attackers": "They see the classifier and ignore any detector. The ensemble "
    "paper's BIM and PGD take a weak step of one grey level; the full step is 2.5 ε / steps.",
    "The audit": "Our attacker who adapts, and knows every weight. It gives a lower bound on the "
    "error, never a proof.",
    "ε": "The most that an attack may change a pixel, on a scale from 0 to 1.",
}


def summary(results: Results) -> Section:
    used = set(results.rows["defense"])
    specs = (*DEFENSES.values(), *results.user_defenses)
    glossary = [
        *((spec.title, spec.name, spec.meaning) for spec in specs if spec.name in used),
        *((term, "", meaning) for term, meaning in _TERMS.items()),
    ]
    return Section(
        "Summary",
        [
            _lead(results),
            Exhibit("answers", "", answers_table(results)),
            Exhibit(
                "summary",
                "Shorter is better. Lines are 95% intervals, dots are seeds, and grey is one seed",
                charts.side_by_side(_panels(results), "accepted with a wrong label"),
            ),
            *_warned(results),
            Exhibit("headline", f"As numbers. {both_scales(results)}", tables.headline(results)),
            Exhibit(
                "glossary",
                "Glossary",
                pd.DataFrame(glossary, columns=["Name", "In results.csv", "Meaning"]),
                folded=True,
            ),
        ],
    )


def _lead(results: Results) -> str:
    seeds, data = results.manifest["seeds"], results.manifest["data"]
    if len(seeds) == 1:
        text = (
            f"Every network was trained once ({ONE_SEED}), so no figure's interval covers "
            "training luck."
        )
    else:
        text = (
            f"Each figure pools {len(seeds)} training seeds ({seeds[0]} to {seeds[-1]}), unless "
            f"{ONE_SEED} marks it as one seed's."
        )
    text += " A “second seed” is the cheapest detector: the same network, trained again."
    if results.is_sample:
        text += (
            f" Full MNIST was not available, so this run used {data['train_images']:,} training "
            f"and {data['test_images']:,} test digits."
        )
    reason = reason_to_withhold(results)
    return f"{text} This run decides nothing, because {reason}." if reason else text


def _panels(results: Results) -> dict[str, dict[str, Number]]:
    clean = results.select("headline", "accuracy", attack="")
    specs = [defense_named(row["defense"]) for row in clean]
    labelled = {figure_label(results, spec): spec for spec in specs}
    rows = results.select("headline", "success_rate", attacker="white-box")
    panels = {}
    for attack, eps in dict.fromkeys((row["attack"], row["eps"]) for row in rows):
        panels[f"The paper's attacker:\n{attack_label(attack, eps)}"] = {
            label: results.one("headline", "success_rate", spec, attack=attack)
            for label, spec in labelled.items()
        }
    for eps in results.headline_audit_eps:
        panels[f"An attacker who adapts:\nthe audit at {eps:g}"] = {
            label: results.audited(spec, eps) for label, spec in labelled.items()
        }
    return panels


def _warned(results: Results) -> list[str]:
    warnings = results.manifest["audit_warnings"] or []
    titles = dict.fromkeys(defense_named(warning["defense"]).title for warning in warnings)
    text = (
        f"The audit warned that the true error may be higher for: {'; '.join(titles)}. "
        "Its section lists each warning."
    )
    return [text] if titles else []


def verdicts(results: Results, claims: Sequence[Claim], figures: Sequence[Claim]) -> Section:
    eps = results.settings["comparison_eps"]
    return Section(
        "The papers' claims",
        [
            f"Of {len(claims)} claims in words: {_counted(claims)}. Of {len(figures)} published "
            f"figures: {_counted(figures)}.",
            Exhibit(
                "claims",
                "Claims in words. A positive margin favours the claim",
                tables.claims(claims, "Margin", f"Margin under the audit at {eps:g}"),
            ),
            Exhibit(
                "claims-figures",
                f"Published figures. {scale(results)}",
                tables.claims(figures, "Ours", f"The audit's success at {eps:g}"),
                folded=True,
            ),
            Exhibit(
                "rules",
                "How intervals and verdicts are made",
                pd.DataFrame(RULES.items(), columns=["Subject", "Rule"]),
                folded=True,
            ),
        ],
    )


def _counted(claims: Sequence[Claim]) -> str:
    counts = Counter(claim.verdict for claim in claims)
    return ", ".join(
        f"{verdict} ({counts[verdict]})" for verdict in ClaimVerdict if counts[verdict]
    )


def findings(results: Results) -> Section:
    caption = "Questions that neither paper asks: the share of attacks that pass each defense"
    return Section("Our own findings", [Exhibit("findings", caption, findings_table(results))])


def provenance(results: Results) -> Section:
    manifest = results.manifest
    facts = [
        (part.capitalize(), ", ".join(f"{key} {value}" for key, value in manifest[part].items()))
        for part in ("data", "versions", "hardware")
    ]
    facts += [
        (defense_named(record["defense"]).title, f"sha256 {record['sha256']}")
        for record in manifest.get("user_defenses", ())
    ]
    return Section(
        "This run",
        [
            Exhibit(
                "run",
                "Data, versions and hardware; manifest.json has every setting",
                pd.DataFrame(facts, columns=["", "Value"]),
                folded=True,
            ),
            "The papers: Ali et al., “SSCNets: Robustifying DNNs using Secure Selective "
            "Convolutional Filters” (arXiv 1811.01443), and Alam et al., “Resisting Adversarial "
            "Attacks in Deep Neural Networks using Diverse Decision Boundaries” (arXiv "
            "2208.08697).",
        ],
    )
