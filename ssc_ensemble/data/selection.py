"""Ordering a source's images, and choosing those that it is fair to test on."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ..common.checks import Array
from .classes import Matching, match_classes
from .dataset import AuditImages, Dataset
from .identity import content, digest, rank, unpack_digests
from .reading import Origin, Reading
from .sources import Needs, Source, Split, check_decoded_size

HELD_OUT_SHARE = 0.2
_UNKNOWN_PAST = "We cannot know which of them the model was trained on."


class _Example(NamedTuple):
    rank: bytes
    digest: bytes
    image: Array
    label: int


def assemble(
    source: Source, name: str, needs: Needs, seed: int, keep_duplicates: bool = False
) -> Dataset:
    """Order the splits, and hold out a stratified test split if there is none."""
    if not source.labelled:
        raise ValueError(
            f"{source.description} has no labels to train on; put each class's images in a "
            "folder of its own"
        )
    matching, shape = _match(source, needs), source.splits[0].shape
    total = sum(split.size for split in source.splits)
    check_decoded_size(total * math.prod(shape), source.description)
    x, y = np.empty((total, *shape), np.float32), np.empty(total, np.int64)
    ranks, digests = np.empty(total, "S32"), np.empty(total, "S8")
    examples = (each for split in source.splits for each in _read(split, source, matching, seed))
    for index, example in enumerate(examples):
        ranks[index], digests[index], x[index], y[index] = example

    order = np.argsort(ranks, kind="stable")
    if source.test:
        tested = order >= total - source.test.size
    else:
        tested = stratified_share(y[order], HELD_OUT_SHARE)
    train, test = order[~tested], order[tested]
    seen = np.isin(digests[test], digests[train]) & (not keep_duplicates)
    _check_any_left(source, len(test), int(seen.sum()))
    test, duplicates = test[~seen], test[seen]
    _reorder(x, np.concatenate([train, test, duplicates]))

    origin, notes = Origin.OWN_SPLIT, []
    if not source.test:
        origin = Origin.HELD_OUT
        notes.append(
            f"{name!r} has no test split: holding out {len(test):,} of its images "
            f"({HELD_OUT_SHARE:.0%} of each class, seed {seed})."
        )
    counts = Counter(y[test].tolist())
    return Dataset(
        x[: len(train)],
        y[train],
        x[len(train) : len(train) + len(test)],
        y[test],
        name,
        source.description,
        matching.names,
        held_out=not source.test,
        reading=_reading(source, name, matching, origin, counts, len(duplicates), notes),
    )


def sample(
    source: Source, name: str, needs: Needs, seed: int, limit: int | None, trained_on: bytes
) -> AuditImages:
    """The first `limit` images that are not known to be training images. No others are held."""
    matching, split = _match(source, needs), source.splits[-1]
    kept = min(limit or split.size, split.size)
    check_decoded_size(kept * math.prod(split.shape), source.description)
    seen, counts = unpack_digests(trained_on), Counter[int]()
    if source.train and source.test:
        seen |= {digest(content(image)) for image, _ in source.train.examples()}

    def unseen() -> Iterator[_Example]:
        for example in _read(split, source, matching, seed):
            if example.digest not in seen:
                counts[example.label] += 1
                # A view would keep its whole batch in memory.
                yield example._replace(image=example.image.copy())

    chosen = heapq.nsmallest(kept, unseen(), key=itemgetter(0))
    left_out = split.size - counts.total()
    _check_any_left(source, split.size, left_out)
    if source.test:
        origin, duplicates, notes = Origin.OWN_SPLIT, left_out, []
    elif left_out:
        origin, duplicates = Origin.HELD_OUT, 0
        notes = [
            f"{name!r} has no test split: holding out the {counts.total():,} images that the "
            f"guard was not trained on, and leaving out the other {left_out:,}."
        ]
    else:
        origin, duplicates = Origin.ALL_IMAGES, 0
        notes = [f"{name!r} has no test split, so all its images count. {_UNKNOWN_PAST}"]
    return AuditImages(
        np.stack([example.image for example in chosen]),
        np.array([example.label for example in chosen], np.int64) if source.labelled else None,
        name,
        matching.names,
        _reading(source, name, matching, origin, counts, duplicates, notes),
    )


def stratified_share(labels: Array, share: float) -> Array:
    """A mask of the first `share` of each class. It never takes a class's last image."""
    chosen = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        (members,) = (labels == label).nonzero()
        chosen[members[: min(math.ceil(share * len(members)), len(members) - 1)]] = True
    return chosen


def _match(source: Source, needs: Needs) -> Matching:
    first, last = source.splits[0].shape, source.splits[-1].shape
    if first != last:
        raise ValueError(
            f"{source.description}: training images have shape {first}, but test images {last}"
        )
    return match_classes(source.class_names, needs, source.description)


def _read(split: Split, source: Source, matching: Matching, seed: int) -> Iterator[_Example]:
    for image, own_label in split.examples():
        pixels, label = content(image), matching.label(own_label, source.description)
        yield _Example(rank(pixels, label, seed), digest(pixels), image, label)


def _check_any_left(source: Source, candidates: int, left_out: int) -> None:
    if not candidates:
        raise ValueError(f"{source.description}: there are too few images to test on")
    if left_out == candidates:
        raise ValueError(
            f"{source.description}: all {candidates:,} images to test on are also training "
            "images, so they would measure nothing; use images that were not trained on"
        )


def _reorder(rows: Array, order: Array) -> None:
    """`rows[:] = rows[order]` without a second copy, by following each cycle of `order`."""
    wanted = order.tolist()
    for start in range(len(wanted)):
        if wanted[start] == start:
            continue
        spare, at = rows[start].copy(), start
        while (following := wanted[at]) != start:
            rows[at], wanted[at] = rows[following], at
            at = following
        rows[at], wanted[at] = spare, at


def _reading(
    source: Source,
    name: str,
    matching: Matching,
    origin: Origin,
    counts: Mapping[int, int],
    duplicates: int,
    notes: list[str],
) -> Reading:
    by_name = Counter[str]()
    for label in sorted(counts) if source.labelled else ():
        by_name[matching.names[label] if matching.names else str(label)] += counts[label]
    return Reading(
        name,
        {split.name: split.size for split in source.splits},
        origin,
        sum(counts.values()),
        dict(by_name),
        duplicates,
        source.skipped,
        (*notes, *matching.notes, *source.notes),
    )
