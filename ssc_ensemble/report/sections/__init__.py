"""What the reproduction's report says, section by section."""

from ..claims import judge_claims
from ..figure_claims import judge_figures
from ..page import Section
from ..results import Results
from . import attackers, ensemble_paper, hardened, overview, sscnets


def all_sections(results: Results) -> list[Section]:
    return [
        overview.summary(results),
        overview.verdicts(results, judge_claims(results), judge_figures(results)),
        overview.findings(results),
        attackers.audit(results),
        *([hardened.hardening(results)] if results.settings["hardening"] else []),
        ensemble_paper.detection(results),
        ensemble_paper.diversity(results),
        ensemble_paper.joint_step(results),
        sscnets.filters(results),
        sscnets.ablation(results),
        overview.provenance(results),
    ]
