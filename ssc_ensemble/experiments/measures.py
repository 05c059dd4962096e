"""The measurements that several studies make."""

from collections.abc import Iterator, Sequence
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from ..adaptive import Stage
from ..metrics import Verdict
from ..metrics.jackknife import Tally
from .attack_jobs import Attack, Method
from .catalog import DefenseSpec
from .jobs import Arrays, Job
from .lab import Lab, Pairing
from .pooling import AuditWarnings, Measure, Observation, Study, Trial
from .train_jobs import take_member

Votes = Sequence[Arrays]  # each member's verdict on the same images


class Attacker(Enum):
    """What the attacker sees, by its name in results.csv."""

    WHITE_BOX = "white-box"  # the classifier
    ZERO_KNOWLEDGE = "zero-knowledge"  # the same, in the study of the audit
    TRANSFER = "transfer"  # only a substitute
    GREY_BOX = "grey-box"  # the classifier, and a detector of their own


def verdict_of(votes: Votes, count: int | None = None) -> Verdict:
    """What an Ensemble of these members says. The score is the classifier's own."""
    label, flagged, score = (votes[0][field][:count] for field in Verdict._fields)
    for vote in votes[1:]:
        flagged = flagged | vote["flagged"][:count] | (vote["label"][:count] != label)
    return Verdict(label, flagged, score)


def accuracy(votes: Votes) -> Iterator[Observation]:
    yield Observation("accuracy", Tally.of(votes[0]["label"] == votes[0]["y"]))


def false_positives(votes: Votes) -> Iterator[Observation]:
    yield Observation("fpr", Tally.of(verdict_of(votes).flagged))


def attack_outcome(clean: Votes, attacked: Votes) -> Iterator[Observation]:
    """The rates of `ssc_ensemble.metrics`, image by image, and the norms of the successes."""
    y = attacked[0]["y"]
    before, after = verdict_of(clean, len(y)), verdict_of(attacked)
    right, broken = before.accepted_right(y), after.accepted_wrong(y)
    yield from accuracy(attacked)
    yield Observation("success_rate", Tally.of(broken, among=right))
    yield Observation("undetected_error", Tally.of(broken | before.accepted_wrong(y)))
    if len(attacked) > 1:
        yield Observation("tpr", Tally.of(after.flagged, among=after.wrong(y)))
    for norm in ("l0", "l2", "linf", "sum_of_squares"):
        yield Observation(norm, Tally.of(attacked[0][norm], among=right & broken))


def own_accuracy(lab: Lab, spec: DefenseSpec, **labels: Any) -> Measure:
    """The clean accuracy of the defense's last member: its detector, if it has one."""
    trials = [
        Trial(seeds, (lab.votes(members[-1:]),))
        for _, members, seeds in lab.pairings(spec, crossed=False)
    ]
    return Measure(accuracy, trials, {"defense": spec.name, **labels})


def clean_behaviour(
    pairings: Sequence[Pairing],
    observers: Sequence[Any] = (accuracy, false_positives),
    **labels: Any,
) -> Iterator[Measure]:
    """The accuracy of the defense's classifier, and the share of clean images that it flags."""
    trials = [Trial(seeds, (lab.votes(members),)) for lab, members, seeds in pairings]
    return (Measure(observe, trials, labels) for observe in observers)


def under_attack(
    lab: Lab,
    spec: DefenseSpec,
    attack: Attack,
    attacker: Attacker = Attacker.WHITE_BOX,
    count: int | None = None,
    **labels: Any,
) -> Measure:
    """Every metric of one attack on a defense."""
    count, trials = count or _image_count(lab, spec, attack), []
    for own, members, seeds in lab.pairings(spec):
        if attacker is Attacker.GREY_BOX:
            source = own.stand_in(spec)
        else:
            source = own.substitute() if attacker is Attacker.TRANSFER else members[:1]
        crafted = own.craft(source, attack, count)
        trials.append(Trial(seeds, (own.votes(members), own.votes(members, crafted))))
    labels |= {"defense": spec.name, "attacker": attacker.value}
    return Measure(attack_outcome, trials, attack_labels(attack) | labels)


def guard_under_attack(
    guards: Sequence[Pairing], attack: Attack, attacker: Attacker, count: int, **labels: Any
) -> Measure:
    """`under_attack` for a defense whose one job gives a whole Ensemble."""
    trials = []
    for own, guard, seeds in guards:
        classifier = Job(take_member, {"ensemble": guard[0], "index": 0})
        crafted = own.craft((classifier,), attack, count)
        trials.append(Trial(seeds, (own.votes(guard), own.votes(guard, crafted))))
    labels |= {"attacker": attacker.value}
    return Measure(attack_outcome, trials, attack_labels(attack) | labels)


def in_both_modes(lab: Lab, spec: DefenseSpec, attack: Attack, **labels: Any) -> Iterator[Measure]:
    """White-box on the defense's classifier, and black-box by transfer from the substitute."""
    for attacker in (Attacker.WHITE_BOX, Attacker.TRANSFER):
        yield under_attack(lab, spec, attack, attacker, **labels)


def headline_attacks(lab: Lab) -> tuple[Attack, Attack]:
    """Table VII's FGSM and PGD."""
    return (
        lab.attack(Method.FGSM, lab.settings.comparison_fgsm_eps),
        lab.attack(Method.PGD, lab.settings.comparison_eps),
    )


def attack_labels(attack: Attack) -> dict[str, Any]:
    return {"attack": attack.method.value, "eps": attack.eps}


def audited(jobs: Sequence[Job], defense: str, **labels: Any) -> Study:
    """The rows and the warnings of one `Lab.audit` job for each seed."""
    trials = [Trial(frozenset({job.arguments["seed"]}), (job,)) for job in jobs]
    labels |= {"defense": defense, "attacker": "full-knowledge", "attack": "audit"}
    yield Measure(partial(_audit_outcome, jobs[0].arguments["budgets"]), trials, labels)
    yield AuditWarnings(defense, tuple(jobs))


def _audit_outcome(budgets: Sequence[float], result: Arrays) -> Iterator[Observation]:
    for eps, stage, errors in zip(budgets, result["stage"], result["error_share"], strict=True):
        yield Observation("undetected_error", Tally.of(errors), eps)
        yield Observation("success_rate", Tally.of(errors, among=result["right"]), eps)
        for name in map(str, Stage):
            yield Observation("broken_by", Tally.of(np.equal(stage, name)), eps, name)


def _image_count(lab: Lab, spec: DefenseSpec, attack: Attack) -> int:
    if attack.method in (Method.CW, Method.JSMA):
        return lab.settings.slow_attack_images
    is_slow = spec.on_sscnet and attack.steps > 1
    return lab.settings.ssc_attack_images if is_slow else lab.settings.attack_images
