"""`harden`: a pair of networks beside its control, audited and then attacked harder."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...metrics.jackknife import Tally
from ..attack_jobs import Attack, Method
from ..catalog import HARDENED, HARDENED_PAIR
from ..harden_jobs import attack_behind_ramp, move_threshold, train_hardened
from ..jobs import Arrays, Job
from ..lab import Lab, Pairing
from ..measures import (
    Attacker,
    audited,
    clean_behaviour,
    guard_under_attack,
    headline_attacks,
    verdict_of,
)
from ..pooling import Measure, Observation, Study, Trial
from ..settings import Hardening


def study(lab: Lab) -> Study:
    plan = lab.settings.hardening
    if plan is None:
        return
    for spec, size in ((HARDENED, 1), (HARDENED_PAIR, 2)):
        # Half the epochs for twice the networks: both get the same training time.
        guards = [
            Pairing(own, (_train(own, plan, size, plan.epochs // size),), frozenset({own.seed}))
            for own in lab.costly().each()
        ]
        audits = _audits(guards, plan.audit_images, (plan.eps,))
        yield from clean_behaviour(guards, study="harden", defense=spec.name)
        yield from audited(audits, spec.name, study="harden")
        yield from _headline(lab, plan, guards, spec.name)
        if spec is HARDENED:  # what `harden` builds
            yield _stress_test(plan, guards, audits)
            yield from _curves(plan, guards)


def _headline(lab: Lab, plan: Hardening, guards: Sequence[Pairing], name: str) -> Study:
    """The measurements that the other defenses get, at their eps."""
    settings, labels = lab.settings, {"study": "headline", "defense": name}
    yield from clean_behaviour(guards, **labels)
    for attack in headline_attacks(lab):
        yield guard_under_attack(
            guards, attack, Attacker.WHITE_BOX, settings.attack_images, **labels
        )
    # At its own eps, the headline takes the larger audit.
    budgets = tuple(eps for eps in settings.headline_audit_eps if eps != plan.eps)
    yield from audited(_audits(guards, settings.audit_images, budgets), name, study="headline")


def _curves(plan: Hardening, guards: Sequence[Pairing]) -> Study:
    count, name = plan.curve_images, HARDENED.name
    yield from audited(_audits(guards, count, plan.linf_curve), name, study="harden-linf")
    yield from audited(_audits(guards, count, plan.l2_curve, norm="2"), name, study="harden-l2")
    for rate in plan.rate_curve:
        moved = []
        for own, (guard,), seeds in guards:
            arguments = {"ensemble": guard, "data": own.train, "false_positive_rate": rate}
            moved.append(Pairing(own, (Job(move_threshold, arguments),), seeds))
        yield from clean_behaviour(moved, study="harden-fpr", defense=name, setting=rate)
        audits = _audits(moved, count, (plan.eps,))
        yield from audited(audits, name, study="harden-fpr", setting=rate)


def _audits(
    guards: Sequence[Pairing], count: int, budgets: tuple[float, ...], norm: str = "inf"
) -> list[Job]:
    return [own.audit(guard, (), count, budgets, norm=norm) for own, guard, _ in guards]


def _train(lab: Lab, plan: Hardening, members: int, epochs: int) -> Job:
    arguments = {
        "data": lab.train,
        "eps": plan.eps,
        "false_positive_rate": plan.false_positive_rate,
    }
    arguments |= {"members": members, "epochs": max(epochs, 1), "seed": lab.seed}
    return Job(train_hardened, arguments, cost=6 * members * epochs * lab.train_count)


def _stress_test(plan: Hardening, guards: Sequence[Pairing], audits: Sequence[Job]) -> Measure:
    count, trials = plan.curve_images, []
    for (lab, guard, seeds), audit in zip(guards, audits, strict=True):
        twin = (_train(replace(lab, seed=lab.seed + 1000), plan, 1, plan.epochs // 6),)
        square = lab.craft(guard, Attack(Method.SQUARE, plan.eps, plan.square_queries), count)
        transfer = lab.craft(twin, lab.attack(Method.JOINT_PGD, plan.eps), count)
        effort = 10 * lab.settings.audit_effort
        harder = lab.audit(guard, (), count, (plan.eps,), effort=effort, seed=lab.seed + 1)
        harder = replace(harder, cost=10 * harder.cost)
        arguments = {"guard": guard[0], "train": lab.train, "data": lab.test, "count": count}
        behind = Job(
            attack_behind_ramp, arguments | {"eps": plan.eps, "seed": lab.seed}, 400 * count
        )
        judged = [lab.judge(guard, crafted) for crafted in (square, transfer, behind)]
        trials.append(Trial(seeds, (audit, harder, *judged)))
    labels = {"study": "harden-stress", "defense": HARDENED.name, "attacker": "full-knowledge"}
    return Measure(_stress, trials, labels | {"attack": "audit", "eps": plan.eps})


def _stress(
    audit: Arrays, harder: Arrays, square: Arrays, transfer: Arrays, behind: Arrays
) -> Iterator[Observation]:
    y = square["y"]
    found = audit["stage"][0, : len(y)] != ""
    extras = {
        "audit": found,
        "and ten times the steps and restarts": harder["stage"][0] != "",
        "and a long Square search": verdict_of([square]).accepted_wrong(y),
        "and transfer from a twin": verdict_of([transfer]).accepted_wrong(y),
    }
    if len(behind["y"]):
        extras["and a search behind the ramp"] = verdict_of([behind]).accepted_wrong(y)
    for name, more in extras.items():
        yield Observation("undetected_error", Tally.of(found | more), setting=name)
