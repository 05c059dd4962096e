"""The user's own defenses, under the attacks and on the images that the headline's get."""

from ..attack_jobs import Method
from ..lab import Lab, Pairing
from ..measures import Attacker, audited, clean_behaviour, guard_under_attack, headline_attacks
from ..pooling import Study


def study(lab: Lab) -> Study:
    first = lab.each()[0]
    budgets = (*lab.settings.audit_eps, lab.settings.comparison_eps)
    for defense in lab.user_defenses:
        name, guard = defense.spec.name, (defense.job,)
        guards = [Pairing(first, guard, frozenset({first.seed}))]
        yield from clean_behaviour(guards, study="headline", defense=name)
        if defense.differentiable:
            yield from _gradient_attacks(first, name, guards, budgets)
        # Nothing says whether it hides its gradient, so it meets transfer too, as a filter does.
        audit = first.audit(guard, first.substitute(), lab.settings.audit_images, budgets)
        yield from audited([audit], name, study="audit")


def _gradient_attacks(
    lab: Lab, name: str, guards: list[Pairing], budgets: tuple[float, ...]
) -> Study:
    """No grey-box attacker is among them, as that one must know how to train the detector."""
    settings = lab.settings
    for attack in headline_attacks(lab):
        yield guard_under_attack(
            guards,
            attack,
            Attacker.WHITE_BOX,
            settings.attack_images,
            study="headline",
            defense=name,
        )
    for eps in budgets:
        attack = lab.attack(Method.PGD_FULL, eps)
        yield guard_under_attack(
            guards,
            attack,
            Attacker.ZERO_KNOWLEDGE,
            settings.audit_images,
            study="audit",
            defense=name,
        )
