"""One module per study. Each yields what to measure and which pictures to keep."""

from . import ablation, adaptive, detection, diversity, filters, hardened, joint_step, user

STUDIES = [
    module.study
    for module in (detection, diversity, joint_step, filters, ablation, adaptive, hardened, user)
]
