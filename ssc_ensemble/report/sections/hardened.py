"""The report's section on `harden`."""

from ...experiments.catalog import HARDENED, HARDENED_PAIR
from .. import plots, tables
from ..page import Exhibit, Section
from ..results import Results
from ..tables import pivot
from .shared import series


def hardening(results: Results) -> Section:
    eps = results.settings["hardening"]["eps"]
    main = [
        *results.select("harden", "accuracy", attack=""),
        *results.select("harden", "fpr", attack=""),
        *results.select("harden", "undetected_error", attack="audit"),
    ]
    stress = results.select("harden-stress", "undetected_error")
    trade_off: dict[str, dict[float, object]] = {}
    for row in results.select("harden-fpr", "undetected_error"):
        flagged = results.one("harden-fpr", "fpr", HARDENED, setting=row["setting"])
        trade_off.setdefault(row["title"], {})[100 * flagged.value] = row["number"]
    norms = {"harden-linf": "L∞", "harden-l2": "L2, not trained for"}
    by_norm = {norm: results.select(study, "undetected_error") for study, norm in norms.items()}
    curves = {norm: series(rows, "title", "eps") for norm, rows in by_norm.items()}
    items: list[str | Exhibit] = [
        f"Both defenses are trained against L∞ attacks at ε = {eps:.3g}, for the same number of "
        "network passes, and flag an image whose margin is under a threshold set on held-out "
        f"training images. “{HARDENED_PAIR.title}” is two networks that must also agree. "
        f"“{HARDENED.title}”, the control, is one network.",
        Exhibit(
            "harden",
            "Clean behaviour, and undetected error under the audit",
            pivot(main, "Defense", tables.defense, tables.metric),
        ),
        Exhibit(
            "harden-stress",
            "Trying harder, on a part of the same images. Each row counts the audit's finds too",
            pivot(stress, "Attack", tables.setting, tables.defense),
        ),
        Exhibit(
            "harden-fpr",
            "Undetected error against false positives, audited anew at each threshold",
            plots.lines(trade_off, "clean images flagged (%)", "undetected error"),
        ),
        Exhibit(
            "harden-eps",
            "Undetected error against ε",
            plots.panels(curves, "ε", "undetected error"),
        ),
        Exhibit(
            "harden-eps",
            "The same, as numbers",
            pivot(
                [row for rows in by_norm.values() for row in rows],
                "Budget",
                lambda row: f"{norms[row['study']]}: {row['eps']:.3g}",
                tables.defense,
            ),
            folded=True,
        ),
    ]
    if results.settings["dataset"] == "mnist":
        items.insert(
            2,
            "The best published single model errs on 3.66% of MNIST under AutoAttack at this ε "
            "(Gowal et al. 2020). It never abstains, so that is a yardstick and no like-for-like "
            "comparison.",
        )
    return Section("A defense that holds", items)
