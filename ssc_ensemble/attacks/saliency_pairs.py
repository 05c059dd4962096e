"""Papernot's pair rule, without a matrix of all pairs.

In the paper's terms, `gain` is alpha, the slope of the target's logit, and `harm` is minus beta,
the summed slope of the other logits.
"""

import numpy as np

from ..common.checks import Array

_PAIRS_AT_ONCE = 2**15


def best_pairs(gain: Array, harm: Array, free: Array) -> tuple[Array, Array]:
    """The rows that have two free features with both sums positive, and each one's best two.

    The best two maximize sum(gain) * sum(harm).
    """
    rows, features = _contenders(gain, harm, free & np.isfinite(gain + harm))
    gain, harm = (values[rows, features].astype(np.float64) for values in (gain, harm))
    best, pairs = np.zeros(len(free)), np.zeros((len(free), 2), np.intp)
    # Each contender is paired with the later ones of its row.
    partners = np.searchsorted(rows, rows, "right") - np.arange(len(rows)) - 1
    for block in np.array_split(np.arange(len(rows)), partners.sum() // _PAIRS_AT_ONCE + 1):
        counts = partners[block]
        first = block.repeat(counts)
        second = np.arange(len(first)) + (block + 1 + counts - counts.cumsum()).repeat(counts)
        scores = np.maximum(gain[first] + gain[second], 0) * (harm[first] + harm[second])
        owners = rows[first]
        np.maximum.at(best, owners, scores)
        (won,) = (scores == best[owners]).nonzero()
        pairs[owners[won]] = features[np.column_stack([first[won], second[won]])]
    return np.flatnonzero(best), pairs[best > 0]


def _contenders(gain: Array, harm: Array, free: Array) -> tuple[Array, Array]:
    """Rows and columns of the free features that fewer than two others beat on both counts.

    The score rises with both sums. If two others beat a feature of a pair, one of them is not its
    partner, and can take its place at no loss. So only these contenders need pairing.
    """
    # Two features with large sums rule out most of the others, before any sorting.
    sums, every = np.where(free, gain + harm, -np.inf), np.arange(len(free))
    leader = sums.argmax(axis=1)
    sums[every, leader] = -np.inf
    leaders = every, np.stack([leader, sums.argmax(axis=1)])
    beaten = (gain < gain[leaders].min(0)[:, None]) & (harm < harm[leaders].min(0)[:, None])
    rows, features = np.divmod(np.flatnonzero(free & ~beaten), free.shape[1])

    # In order of falling gain, a feature stays if its harm is above the second highest before it.
    # That is the running maximum of min(harm, the highest before it). NumPy orders the number
    # row + 1j * value like the tuple (row, value), so one sort and one pass serve all rows at once.
    order = np.argsort(rows - 1j * gain[rows, features])
    rows, features = rows[order], features[order]
    harms = rows + 1j * harm[rows, features]
    highest = np.maximum.accumulate(harms)
    second_highest = np.maximum.accumulate(np.minimum(harms[1:], highest[:-1]))
    kept = np.ones(len(rows), bool)
    kept[2:] = harms[2:] > second_highest[:-1]
    return rows[kept], features[kept]
