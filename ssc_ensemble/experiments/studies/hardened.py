"""`harden`: a pair of networks beside its control, audited and then attacked harder."""

from collections.abc import Iterator
from dataclasses import replace

from ...metrics import Rate
from ..attack_jobs import Attack
from ..harden_jobs import move_threshold, train_hardened
from ..jobs import Arrays, Job
from ..lab import Defense, Lab
from ..measures import (
    Measure,
    Row,
    Study,
    audited,
    clean_behaviour,
    headline,
    rate_row,
    verdict_of,
)
from ..settings import Hardening
from ..train_jobs import take_member


def study(lab: Lab) -> Study:
    plan = lab.settings.hardening
    if plan is None:
        return
    for name, members in (("hardened", 1), ("hardened-pair", 2)):
        # Half the epochs for twice the networks: both get the same training time.
        ensemble = _train(lab, plan, members, plan.epochs // members, lab.seed)
        defense, labels = (ensemble,), {"study": "harden", "defense": name}
        classifier = (Job(take_member, {"ensemble": ensemble, "index": 0}),)
        audit = lab.audit(defense, (), plan.audit_images, (plan.eps,))
        yield clean_behaviour(lab, defense, **labels)
        yield from headline(lab, defense, classifier, name)
        yield audited(audit, **labels)

        if members == 1:  # what `harden` builds
            yield _stress_test(lab, plan, defense, audit, name)
            yield from _curves(lab, plan, ensemble, name)


def _curves(lab: Lab, plan: Hardening, ensemble: Job, name: str) -> Study:
    defense, count = (ensemble,), plan.curve_images
    for study, budgets, norm in (
        ("harden-linf", plan.linf_curve, "inf"),
        ("harden-l2", plan.l2_curve, "2"),
    ):
        yield audited(lab.audit(defense, (), count, budgets, norm=norm), study=study, defense=name)
    for rate in plan.rate_curve:
        moved = (
            Job(
                move_threshold,
                {"ensemble": ensemble, "data": lab.train, "false_positive_rate": rate},
            ),
        )
        point = {"study": "harden-fpr", "defense": name, "setting": rate}
        yield clean_behaviour(lab, moved, **point)
        yield audited(lab.audit(moved, (), count, (plan.eps,)), **point)


def _train(lab: Lab, plan: Hardening, members: int, epochs: int, seed: int) -> Job:
    arguments = {
        "data": lab.train,
        "eps": plan.eps,
        "false_positive_rate": plan.false_positive_rate,
    }
    arguments |= {"members": members, "epochs": max(epochs, 1), "seed": seed}
    return Job(train_hardened, arguments, cost=6 * members * epochs * lab.train_count)


def _stress_test(lab: Lab, plan: Hardening, defense: Defense, audit: Job, name: str) -> Measure:
    count, effort = plan.curve_images, 10 * lab.settings.audit_effort
    twin = (_train(lab, plan, 1, plan.epochs // 6, seed=lab.seed + 1000),)
    square = lab.craft(defense, Attack("square", plan.eps, plan.square_queries), count)
    transfer = lab.craft(twin, lab.attack("joint-pgd", plan.eps), count)
    harder = lab.audit(defense, (), count, (plan.eps,), effort=effort, seed=lab.seed + 1)
    jobs = (
        audit,
        replace(harder, cost=10 * harder.cost),
        lab.judge(defense, square),
        lab.judge(defense, transfer),
    )
    labels = {"study": "harden-stress", "defense": name, "attacker": "full-knowledge"}
    return Measure(_stress, jobs, labels | {"attack": "audit", "eps": plan.eps})


def _stress(audit: Arrays, harder: Arrays, square: Arrays, transfer: Arrays) -> Iterator[Row]:
    y = square["y"]
    found = audit["stage"][0, : len(y)] != ""
    extras = {
        "audit": found,
        "and ten times the steps and restarts": harder["stage"][0] != "",
        "and a long Square search": verdict_of(square).accepted_wrong(y),
        "and transfer from a twin": verdict_of(transfer).accepted_wrong(y),
    }
    for name, more in extras.items():
        yield rate_row("undetected_error", Rate.of(found | more), setting=name)
