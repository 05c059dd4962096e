"""Every defense and metric in results.csv: its name there, its title, and what it is."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from ..training.detectors import DETECTORS, DetectorSpec
from .train_jobs import Filter

_USERS = "user:"  # starts the name of a user's own defense, and none of ours


@dataclass(frozen=True)
class DefenseSpec:
    name: str
    title: str
    meaning: str
    detector: DetectorSpec | None = None
    k: float | None = None  # of a masked detector, where it is not the dataset's default
    misaligned: bool = False  # both members are trained together
    filter: Filter | None = None
    on_sscnet: bool = False  # the SSCNets paper's network, and not the ensemble paper's
    retrained: bool = True  # behind its filter
    brief: bool = False  # the classifier trains for `minor_epochs`
    side: bool = False  # the last member trains by `side_schedule`, where there is one

    @property
    def is_costly(self) -> bool:
        """Whether the default run affords it only one seed."""
        return self.on_sscnet or self.filter is not None

    @property
    def is_users(self) -> bool:
        return self.name.startswith(_USERS)


def _with_detector(name: str, title: str, meaning: str, side: bool = False) -> DefenseSpec:
    return DefenseSpec(name, title, meaning, DETECTORS[name], side=side)


def _with_filter(kind: str, number: int, meaning: str) -> DefenseSpec:
    return DefenseSpec(
        f"{kind}-filter{number}",
        f"SSCNet, {kind} filter {number}",
        meaning,
        filter=Filter(f"filter{number}", selective=kind == "selective"),
        on_sscnet=True,
        side=(kind, number) != ("selective", 2),
    )


NONE = DefenseSpec("none", "No defense", "The ensemble paper's classifier alone.")
T9 = _with_detector(
    "shuffle9", "Shuffle T9", "A detector that sees nine overlapping tiles in a shuffled order."
)
T4 = _with_detector("shuffle4", "Shuffle T4", "The same with four tiles.")
T9_DISJOINT, T4_DISJOINT = (
    _with_detector(
        f"{spec.name}-disjoint", f"{spec.title}, disjoint", "Its tiles do not overlap.", side=True
    )
    for spec in (T9, T4)
)
CONTRAST = _with_detector(
    "contrast", "Contrast", "A detector trained without the classifier's most significant neurons."
)
RANDOM_MASK = _with_detector(
    "random-mask",
    "Random mask",
    "Our control for Contrast: as many neurons, chosen at random.",
    side=True,
)
SECOND_SEED = _with_detector(
    "reinit", "Second seed", "The classifier's twin from other first weights, as the detector."
)
ADVERSARIAL = _with_detector(
    "adversarial-detector",
    "Adversarial detector",
    "A detector that also trains on FGSM images made on the classifier.",
    side=True,
)
MISALIGNED = DefenseSpec(
    "gradient-alignment",
    "Gradient alignment",
    "A classifier and a detector trained together so that their gradients point apart.",
    misaligned=True,
    side=True,
)
BASELINES = (SECOND_SEED, ADVERSARIAL, MISALIGNED)
ENSEMBLES = (T4_DISJOINT, T9_DISJOINT, T4, T9, CONTRAST, RANDOM_MASK, *BASELINES)

UNFILTERED = DefenseSpec(
    "unfiltered", "SSCNet, no filter", "The SSCNets paper's network alone.", on_sscnet=True
)
CONVENTIONAL = tuple(
    _with_filter("conventional", number, "That network, trained on the image's edge map.")
    for number in (1, 2)
)
SELECTIVE = tuple(
    _with_filter("selective", number, "That network behind SSC, which keeps only strong edges.")
    for number in (1, 2)
)
SSCNET = SELECTIVE[1]
SSCNETS = (UNFILTERED, *CONVENTIONAL, *SELECTIVE)
NOT_RETRAINED = {
    spec: replace(
        spec,
        name=f"{spec.name}-not-retrained",
        title=f"{spec.title}, not retrained",
        retrained=False,
        side=False,
    )
    for spec in (*CONVENTIONAL, *SELECTIVE)
}

SSC_ONLY = DefenseSpec(
    "ssc", "SSC alone", "The ensemble paper's classifier, trained behind SSC.", filter=Filter()
)
SSC_AND_T9 = replace(
    T9,
    name="ssc+shuffle9",
    title="SSC and Shuffle T9",
    meaning="Both papers together: SSC in front of the classifier and of its detector.",
    filter=Filter(),
    side=True,
)
ABLATION = (NONE, SSC_ONLY, T9, SSC_AND_T9)
HEADLINE = (NONE, T9, CONTRAST, SECOND_SEED, UNFILTERED, SSCNET, SSC_AND_T9)

HARDENED = DefenseSpec(
    "hardened", "Hardened", "One adversarially trained network that abstains when it is unsure."
)
HARDENED_PAIR = DefenseSpec("hardened-pair", "Hardened pair", "Two of them, which must also agree.")
UNTRAINED = DefenseSpec("untrained", "Untrained", "A network with random weights.")

DEFENSES = {
    spec.name: spec
    for spec in (
        *(NONE, T9, T4, T9_DISJOINT, T4_DISJOINT, *ENSEMBLES, *SSCNETS, *NOT_RETRAINED.values()),
        *(*ABLATION, HARDENED, HARDENED_PAIR, UNTRAINED),
    )
}


def user_spec(name: str) -> DefenseSpec:
    meaning = "Your own defense, as you trained it. No verdict rests on it."
    return DefenseSpec(_USERS + name, f"Yours: {name}", meaning)


def defense_named(name: str) -> DefenseSpec:
    """The defense behind a name in results.csv."""
    return user_spec(name.removeprefix(_USERS)) if name.startswith(_USERS) else DEFENSES[name]


class Scale(Enum):
    RATE = "a share of images"
    UNIT = "any other figure from 0 to 1"
    NORM = "a positive size"


class Metric(NamedTuple):
    title: str
    scale: Scale


METRICS = {
    "accuracy": Metric("accuracy", Scale.RATE),
    "success_rate": Metric("success rate", Scale.RATE),
    "undetected_error": Metric("undetected error", Scale.RATE),
    "tpr": Metric("TPR", Scale.RATE),
    "fpr": Metric("FPR", Scale.RATE),
    "broken_by": Metric("share broken", Scale.RATE),
    "masked": Metric("share of neurons masked", Scale.UNIT),
    "cka": Metric("CKA", Scale.UNIT),
    "mean_cka": Metric("mean CKA", Scale.UNIT),
    "auc": Metric("AUC", Scale.UNIT),
    "l0": Metric("L0", Scale.NORM),
    "l2": Metric("L2", Scale.NORM),
    "linf": Metric("L∞", Scale.NORM),
    "sum_of_squares": Metric("sum of squares", Scale.NORM),
    "min_l2": Metric("least L2, clipped", Scale.NORM),
    "min_l2_unclipped": Metric("least L2, unclipped", Scale.NORM),
}
