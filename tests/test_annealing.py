"""Annealing, on a model whose local maxima hide a best point that is known."""

import keras
import numpy as np
import pytest
from keras import ops

from ssc_ensemble.adaptive.annealing import anneal_far_misses, anneal_near_misses
from ssc_ensemble.adaptive.budget import AuditBudget
from ssc_ensemble.adaptive.joint import JointSearch
from ssc_ensemble.adaptive.result import Stage
from ssc_ensemble.adaptive.rule import prepare_attack, wanted_classes
from ssc_ensemble.adaptive.state import AuditState

IMAGES = 40


def stuck_search(restart_gain, depth):
    """Grey images on a local maximum, `depth` below the boundary. Brighter ones are across it."""
    images = keras.Input((8, 8, 1))
    change = keras.layers.Flatten()(images) - 0.5
    rise = ops.mean(20 * change - 22 * ops.clip(change, 0, 0.03), axis=1, keepdims=True)
    model = keras.Model(images, ops.concatenate([0 * rise, rise - depth, 0 * rise - 4], axis=1))
    x = np.full((IMAGES, 8, 8, 1), 0.5, np.float32)
    rule, x, y, ball = prepare_attack(model, x, np.zeros(IMAGES, int), 0.1, "inf", None)
    budget = AuditBudget()
    state = AuditState(rule, ball, x, wanted_classes(y, 3, None), budget, seed=0)
    search = JointSearch(state, Stage.JOINT, rule.ascent(budget), rule.margins(x))
    state.keep_best(np.arange(IMAGES), x, search.reached.max(axis=1))
    search.restart_gain = restart_gain
    return state, search


@pytest.mark.parametrize("depth, broken", [(0.05, IMAGES), (0.5, 0)])
def test_near_misses_cross_a_valley_and_others_are_left(depth, broken):
    state, search = stuck_search(0, depth)
    anneal_near_misses(state, search, lambda: search.ascent)
    assert (state.stage == Stage.ANNEALED).sum() == broken


@pytest.mark.parametrize(
    "restart_gain, fallen, broken", [(0.2, 0, IMAGES // 10), (0.01, 0, 0), (0.2, IMAGES // 2, 0)]
)
def test_far_misses_cross_it_only_on_a_robust_model_where_restarts_gain(
    restart_gain, fallen, broken
):
    state, search = stuck_search(restart_gain, 0.5)
    state.record(Stage.JOINT, np.arange(fallen), state.x[:fallen])
    anneal_far_misses(state, search)
    assert (state.stage == Stage.ANNEALED).sum() == broken
