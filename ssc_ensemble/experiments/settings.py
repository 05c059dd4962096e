"""Every setting of the reproduction. A dataset is a row here, and a profile changes its scale."""

from dataclasses import dataclass, replace

from ..training import Schedule
from ..training.hardening import FROM_SCRATCH, RAMP_EPOCHS
from .train_jobs import Architecture

PROFILES = ("quick", "standard", "paper")


@dataclass(frozen=True)
class Hardening:
    """The study of `harden`."""

    eps: float
    epochs: int
    linf_curve: tuple[float, ...]
    l2_curve: tuple[float, ...]
    false_positive_rate: float = 0.02
    rate_curve: tuple[float, ...] = (0.005, 0.02, 0.05)
    audit_images: int = 2000
    curve_images: int = 500
    square_queries: int = 5000


@dataclass(frozen=True)
class Settings:
    dataset: str
    profile: str

    network: Architecture
    classifier_schedule: Schedule
    detector_schedule: Schedule
    ssc_network: Architecture
    ssc_schedule: Schedule
    substitute_schedule: Schedule
    minor_epochs: int  # for the attacker's own detectors and the sweep of t

    contrast_k: tuple[float, ...]  # the sweep, rising; the second is the default
    fgsm_eps: float
    iterative_eps: float
    comparison_fgsm_eps: float  # Table VII
    comparison_eps: float  # Table VII's BIM and PGD, and the audit's headline
    joint_etas: tuple[float, ...]
    ssc_eps: tuple[float, ...]
    audit_eps: tuple[float, ...]  # the points of its curve below `comparison_eps`
    gradient_target: int  # the class that Figure 1 aims at
    ssc_thresholds: tuple[float, ...] = (0.03, 0.11, 0.2, 0.35)
    cw_confidences: tuple[float, ...] = (0.2, 5.0, 15.0)  # the paper's kappa, then larger ones

    seeds: int = 5
    repeat_all: bool = False  # give the costly studies every seed, and not only the first

    train_images: int | None = None
    test_images: int | None = None  # for clean accuracy and false positives
    attack_images: int = 500
    slow_attack_images: int = 60  # CW and JSMA
    audit_images: int = 100
    ssc_attack_images: int = 200  # iterative attacks and the audit on the SSCNets network
    significance_images: int = 200
    cka_images: int = 500
    steps: int = 50
    cw_steps: int = 1000
    ssc_cw_steps: int = 100  # SSCNets runs no CW, so it sets no number
    cw_search_steps: int = 5
    audit_effort: float = 1.0

    side_schedule: Schedule | None = None  # shorter, for the controls and the sweep of k
    disjoint_epoch_factor: int = 1  # disjoint tiles lose their context, and converge slowly
    hardening: Hardening | None = None
    full_size: bool = True  # the papers' own networks, so that their figures can be judged

    @property
    def headline_audit_eps(self) -> tuple[float, float]:
        """One eps that separates the defenses, and the papers' own."""
        return self.audit_eps[0], self.comparison_eps


_MNIST_SCHEDULE = Schedule(2, 128, learning_rate=0.02, weight_decay=0.05)
_CIFAR_SCHEDULE = Schedule(
    20, 128, learning_rate=0.004, weight_decay=0.05, shift=2, flip=True, muon_rate=0.03
)
_MNIST = Settings(
    "mnist",
    "standard",
    network=Architecture("small_cnn"),
    classifier_schedule=_MNIST_SCHEDULE,
    detector_schedule=_MNIST_SCHEDULE,
    ssc_network=Architecture("ssc_cnn", width=1.0),
    ssc_schedule=Schedule(1, learning_rate=0.002),
    substitute_schedule=replace(_MNIST_SCHEDULE, epochs=4, learning_rate=0.003),
    minor_epochs=1,
    disjoint_epoch_factor=3,
    contrast_k=(0.45, 0.5, 0.55),
    fgsm_eps=0.3,
    iterative_eps=0.4,
    comparison_fgsm_eps=0.2,
    comparison_eps=0.3,
    joint_etas=(0.4, 0.5, 0.6, 0.7, 0.8),
    ssc_eps=(0.05, 0.1, 0.2, 0.3),
    audit_eps=(0.05, 0.1, 0.2),
    gradient_target=4,
    hardening=Hardening(0.3, RAMP_EPOCHS, (0.1, 0.2, 0.3, 0.4, 0.45), (1.0, 2.0, 3.0)),
)
_CIFAR10 = Settings(
    "cifar10",
    "standard",
    network=Architecture("vgg", depth=16, width=1 / 8),
    classifier_schedule=_CIFAR_SCHEDULE,
    detector_schedule=_CIFAR_SCHEDULE,
    ssc_network=Architecture("vgg", depth=16, width=1 / 8),
    ssc_schedule=_CIFAR_SCHEDULE,
    substitute_schedule=replace(
        _CIFAR_SCHEDULE, epochs=6, learning_rate=0.003, shift=1, muon_rate=0
    ),
    side_schedule=replace(_CIFAR_SCHEDULE, epochs=2, shift=1, muon_rate=0.05),
    minor_epochs=1,
    contrast_k=(0.4, 0.55, 0.75),
    fgsm_eps=0.02,
    iterative_eps=0.03,
    comparison_fgsm_eps=0.02,
    comparison_eps=0.02,
    joint_etas=(0.02, 0.05, 0.1, 0.2, 0.3),
    ssc_eps=(0.005, 0.01, 0.02, 0.04),
    audit_eps=(0.005, 0.01),
    hardening=Hardening(
        8 / 255, FROM_SCRATCH.epochs, (4 / 255, 8 / 255, 12 / 255), (0.25, 0.5, 1.0)
    ),
    gradient_target=3,
    seeds=1,
    slow_attack_images=100,
    ssc_attack_images=100,
    full_size=False,
)
# With a hundred classes, CIFAR-10's Muon rate learns far more slowly.
_CIFAR100_SCHEDULE = replace(_CIFAR_SCHEDULE, epochs=24, shift=1, muon_rate=0.012)
_CIFAR100 = replace(
    _CIFAR10,
    dataset="cifar100",
    network=Architecture("vgg", depth=19, width=1 / 8),
    classifier_schedule=_CIFAR100_SCHEDULE,
    detector_schedule=_CIFAR100_SCHEDULE,
    ssc_schedule=_CIFAR100_SCHEDULE,
    side_schedule=replace(_CIFAR100_SCHEDULE, epochs=2),
    # The paper's 0.15, 0.25 and 0.35 all reach the cap of half a layer.
    contrast_k=(0.15, 0.25, 0.45, 0.55),
    gradient_target=23,
)
DATASETS = {row.dataset: row for row in (_MNIST, _CIFAR10, _CIFAR100)}


def settings_for(dataset: str, profile: str = "standard", harden: bool = False) -> Settings:
    if dataset not in DATASETS:
        raise ValueError(f"dataset must be one of {', '.join(DATASETS)}; got {dataset!r}")
    if profile not in PROFILES:
        raise ValueError(f"profile must be one of {', '.join(PROFILES)}; got {profile!r}")
    row = replace(DATASETS[dataset], profile=profile)
    plan = row.hardening if harden else None
    row = replace(row, hardening=plan)
    is_mnist = dataset == "mnist"
    if profile == "paper":
        return replace(
            _rescaled(row, width=1.0, epochs=12 if is_mnist else 60),
            minor_epochs=6 if is_mnist else 30,
            attack_images=10_000,
            slow_attack_images=10_000,
            audit_images=10_000,
            ssc_attack_images=10_000,
            seeds=5,
            repeat_all=True,
            ssc_cw_steps=row.cw_steps,
            hardening=plan and replace(plan, audit_images=10_000, curve_images=2000),
            full_size=True,
        )
    if profile == "quick":
        # Shallow networks for every dataset: compiling a deep one takes longer than running it.
        shallow = replace(row, network=_MNIST.network, ssc_network=_MNIST.ssc_network)
        return replace(
            _rescaled(shallow, width=1 / 8, epochs=4),
            train_images=4000,
            test_images=1000,
            attack_images=100,
            slow_attack_images=16,
            audit_images=16,
            ssc_attack_images=16,
            seeds=1,
            significance_images=20,
            cka_images=100,
            ssc_thresholds=(0.11, 0.35),
            cw_confidences=row.cw_confidences[::2],
            audit_eps=row.audit_eps[:1],
            steps=10,
            cw_steps=50,
            ssc_cw_steps=50,
            cw_search_steps=3,
            audit_effort=0.2,
            hardening=plan
            and replace(plan, epochs=2, audit_images=32, curve_images=8, square_queries=50),
            full_size=False,
        )
    return row


def _rescaled(row: Settings, width: float, epochs: int) -> Settings:
    def by_adam(schedule: Schedule) -> Schedule:
        return replace(schedule, epochs=epochs, muon_rate=0)

    return replace(
        row,
        network=replace(row.network, width=row.network.width and width),
        ssc_network=replace(row.ssc_network, width=width),
        classifier_schedule=by_adam(row.classifier_schedule),
        detector_schedule=by_adam(row.detector_schedule),
        ssc_schedule=by_adam(row.ssc_schedule),
        substitute_schedule=by_adam(row.substitute_schedule),
        side_schedule=None,
    )
