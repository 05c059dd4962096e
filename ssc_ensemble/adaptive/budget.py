"""Every number that tunes the audit."""

import math
from dataclasses import dataclass

# The real model also judges what the steering graph just rejects, down to this margin.
ALMOST_ACCEPTED = -1e-3


@dataclass(frozen=True)
class AuditBudget:
    """What the audit spends at effort 1. Margins are in units of the logits' spread."""

    effort: float = 1.0

    # One run
    momentum: float = 0.5
    step_growth: float = 1.3  # after a step that raised the objective
    step_shrinkage: float = 0.7  # after one that did not
    smallest_step: float = 0.25  # of the schedule's; any less, and an image stalls
    first_temperature: float = 0.1  # of the soft minimum: at first, all constraints pull
    last_temperature: float = 0.001  # at last, only the tightest

    # Gradient stages
    targets: int = 9  # all of ten classes, as in AutoAttack
    scan_steps: int = 10  # enough to rank the targets
    restart_steps: int = 50
    restarts: int = 8
    patience: int = 2  # rounds of restarts in a row that break nothing
    near_miss: float = 0.05
    smallest_run: int = 24  # images; a call on fewer costs about as much
    rising_share: float = 0.002  # of all images; if the last restart breaks more, warn

    # Annealed runs on near misses
    anneal_steps: int = 200  # many runs of this length beat a few long ones
    first_anneal_runs: int = 2  # for each miss; on an ordinary network, these are all
    anneal_runs: int = 8
    global_runs: int = 4  # of those; the others add noise only in some regions
    region_threshold: float = 0.8  # deviations of a smooth field: a fifth of the image
    outside_noise: float = 0.05  # of eps, outside those regions
    anneal_rounds: int = 16  # if every image is a near miss
    anneal_patience: int = 8  # rounds in a row that break nothing
    anneal_reach: float = 1.5  # times the upper quartile of the gains so far
    anneal_noise: tuple[float, float] = (0.1, 1.0)  # of eps; the low end polishes
    anneal_momentum: float = 0.8  # averages the noise out
    cooling_share: float = 0.7  # of a run; the rest converges on the true objective
    biased_share: float = 0.5  # of the runs
    bias: float = 2.0  # a fixed offset of the noise, in its deviations
    relu_width: float = 0.1  # of a layer's root mean square, at the start

    # Annealed runs on further misses, if the model is robust and has many local maxima
    robust_above: float = 0.75  # of the images stand; on weaker models, these runs found nothing
    least_restart_gain: float = 0.1  # what a restart adds to a first run, one time in twenty
    far_reach: float = 4.0  # times that
    far_share: float = 0.1  # of the standing images, at most
    far_runs: int = 4

    # Surrogate gradients
    gate_steepness: float = 30.0  # where an SSC gate starts, times the input range
    flat_share: float = 0.05  # of the pixels; a layer that is flat on more is bypassed
    least_correlation: float = 0.7  # with the image, for a tensor to count as a copy of it

    # Random defenses
    repeats: int = 4  # calls that must agree for a defense to count as deterministic
    scan_draws: int = 2
    step_draws: int = 8
    judging_draws: int = 32  # to choose between an image's candidates
    settled: float = 3.0  # deviations of the margin above zero: nearly every draw is fooled
    final_draws: int = 100  # fresh ones, for the error that is reported

    # Gradient-free stages
    transfer_targets: int = 2
    transfer_steps: int = 20
    short_queries: int = 150  # enough to compare Square search's gain with gradients'
    long_queries: int = 5000  # as in AutoAttack
    square_sample: int = 16  # of the nearest misses, and as many that gradients moved least
    square_gain_ratio: float = 0.9  # of the gradients' gain; any more suggests masking
    square_reach: float = 10.0  # the most that a long search adds, in short searches' gains
    square_success_share: float = 0.002  # of the standing images; if Square breaks more, all get it
    late: float = 0.9  # of a run; a success after that warns
    ray_queries: int = 5000
    ray_reaches: tuple[float, ...] = (1.5, 1.2, 1.1, 1.1, 1.05, 1.05)  # times eps, by round
    ray_scan_queries: int = 1000  # enough to rank the classes
    ray_targets: int = 2

    # Forced flags
    bisections: int = 10
    flag_steps: int = 20

    def scaled(self, count: int) -> int:
        """A number of steps, restarts or queries at this effort."""
        return math.ceil(count * self.effort)
