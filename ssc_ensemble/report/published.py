"""The figures that Alam et al. (arXiv 2208.08697) publish. SSCNets gives claims but no table."""

from collections.abc import Iterator
from typing import NamedTuple

from ..experiments.catalog import DEFENSES, DefenseSpec
from ..experiments.settings import DATASETS


class Published(NamedTuple):
    """One number, with the labels of the row in results.csv that measures it."""

    table: str
    study: str
    defense: DefenseSpec
    attack: str
    eps: float | None
    metric: str
    value: float


# Clean accuracy in percent. Table V trains a classifier of its own.
_TABLE_III = {
    "mnist": {
        "none": 98.84,
        "shuffle4-disjoint": 98.74,
        "shuffle9-disjoint": 98.65,
        "shuffle4": 98.79,
        "shuffle9": 98.68,
    },
    "cifar10": {
        "none": 91.98,
        "shuffle4-disjoint": 84.89,
        "shuffle9-disjoint": 77.68,
        "shuffle4": 89.48,
        "shuffle9": 86.64,
    },
    "cifar100": {
        "none": 86.9,
        "shuffle4-disjoint": 68.73,
        "shuffle9-disjoint": 67.12,
        "shuffle4": 83.3,
        "shuffle9": 79.21,
    },
}
_TABLE_V = {
    "mnist": {
        "none": 98.19,
        "contrast": 96.69,
    },
    "cifar10": {
        "none": 89.5,
        "contrast": 88.17,
    },
    "cifar100": {
        "none": 83.66,
        "contrast": 81.27,
    },
}
# Tables IV and VI, in percent, under FGSM, BIM, PGD and CW.
_TPR = {
    "mnist": {
        "shuffle4": (74, 69, 71, 72),
        "shuffle9": (87, 82, 84, 86),
        "contrast": (62, 61, 65, 66),
    },
    "cifar10": {
        "shuffle4": (72, 69, 63, 71),
        "shuffle9": (75, 78, 77, 79),
        "contrast": (64, 67, 64, 68),
    },
    "cifar100": {
        "shuffle4": (84, 76, 79, 82),
        "shuffle9": (88, 87, 87, 88),
        "contrast": (76, 79, 79, 81),
    },
}
_FPR = {
    "mnist": {
        "shuffle4": (8, 6, 6, 7),
        "shuffle9": (19, 11, 12, 11),
        "contrast": (7, 8, 7, 6),
    },
    "cifar10": {
        "shuffle4": (24, 22, 17, 19),
        "shuffle9": (26, 31, 28, 26),
        "contrast": (28, 31, 29, 28),
    },
    "cifar100": {
        "shuffle4": (34, 26, 29, 28),
        "shuffle9": (37, 37, 36, 37),
        "contrast": (34, 41, 32, 36),
    },
}
# Table VII, in percent, under the same four.
_SUCCESS = {
    "mnist": {
        "gradient-alignment": (35.6, 53.3, 67.9, 45.6),
        "adversarial-detector": (31.1, 19.1, 37.6, 32.7),
        "reinit": (48.0, 62.3, 71.3, 49.8),
        "shuffle9": (14.6, 23.1, 23.5, 24.3),
        "contrast": (32.4, 35.1, 35.3, 31.7),
    },
    "cifar10": {
        "gradient-alignment": (48.9, 79.1, 75.5, 68.1),
        "adversarial-detector": (32.2, 20.8, 48.3, 38.6),
        "reinit": (14.4, 34.7, 37.8, 63.7),
        "shuffle9": (19.1, 25.6, 27.8, 31.9),
        "contrast": (13.8, 30.6, 34.4, 32.7),
    },
    "cifar100": {
        "gradient-alignment": (33.1, 21.1, 59.1, 31.1),
        "adversarial-detector": (14.9, 11.9, 29.2, 30.4),
        "reinit": (16.2, 21.3, 48.3, 28.6),
        "shuffle9": (16.7, 16.7, 16.9, 20.9),
        "contrast": (18.0, 20.9, 20.3, 25.7),
    },
}
# Tables VIII and IX: the least L2 norm of a successful, unclipped joint step, for each eta.
_LEAST_L2 = {
    "mnist": {
        "shuffle4": (6.87, 15.47, 25.79, 37.82, 51.58),
        "shuffle9": (7.25, 16.32, 27.21, 39.91, 54.41),
        "contrast": (8.29, 10.36, 12.43, 14.49, 16.54),
    },
    "cifar10": {
        "shuffle4": (0.73, 2.57, 6.24, 13.59, 24.61),
        "shuffle9": (0.74, 2.59, 6.31, 13.73, 24.86),
        "contrast": (0.8, 2.0, 4.01, 8.01, 12.02),
    },
    "cifar100": {
        "shuffle4": (0.74, 2.61, 6.35, 13.83, 25.04),
        "shuffle9": (0.77, 2.71, 6.56, 14.28, 25.87),
        "contrast": (0.8, 2.01, 4.02, 8.04, 12.07),
    },
}


def published(dataset: str) -> Iterator[Published]:
    row = DATASETS[dataset]
    attacks = ("fgsm", "bim", "pgd", "cw")
    main_eps = (row.fgsm_eps, row.iterative_eps, row.iterative_eps, None)
    comparison_eps = (row.comparison_fgsm_eps, row.comparison_eps, row.comparison_eps, None)
    for table, accuracies in (("III", _TABLE_III), ("V", _TABLE_V)):
        for name, percent in accuracies[dataset].items():
            yield Published(table, "clean", DEFENSES[name], "", None, "accuracy", percent / 100)
    for name in _TPR[dataset]:
        table, spec = "VI" if name == "contrast" else "IV", DEFENSES[name]
        for metric, rates in (("tpr", _TPR), ("fpr", _FPR)):
            for attack, eps, whole in zip(attacks, main_eps, rates[dataset][name], strict=True):
                yield Published(table, "detection", spec, attack, eps, metric, whole / 100)
    for name, percents in _SUCCESS[dataset].items():
        for attack, eps, percent in zip(attacks, comparison_eps, percents, strict=True):
            yield Published(
                "VII", "comparison", DEFENSES[name], attack, eps, "success_rate", percent / 100
            )
    for name, norms in _LEAST_L2[dataset].items():
        table, spec = "IX" if name == "contrast" else "VIII", DEFENSES[name]
        for eta, norm in zip(row.joint_etas, norms, strict=True):
            yield Published(table, "joint", spec, "joint-fgsm", eta, "min_l2_unclipped", norm)
