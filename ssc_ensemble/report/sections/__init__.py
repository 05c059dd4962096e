"""What the reproduction's report says, section by section."""

from ..claims import claims_table
from ..page import Section
from ..results import Results
from . import attackers, ensemble_paper, hardened, overview, sscnets


def all_sections(results: Results) -> list[Section]:
    claims = claims_table(results)
    return [
        overview.summary(results, claims),
        ensemble_paper.detection(results),
        ensemble_paper.diversity(results),
        ensemble_paper.joint_step(results),
        sscnets.filters(results),
        sscnets.ablation(results),
        attackers.audit(results),
        *([hardened.hardening(results)] if results.settings["hardening"] else []),
        overview.claims(results, claims),
        overview.provenance(results),
    ]
