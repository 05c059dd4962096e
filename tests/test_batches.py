import itertools
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssc_ensemble.common.batches import map_batches
from ssc_ensemble.common.progress import progress_bar


@given(st.integers(0, 60), st.integers(1, 20))
def test_every_row_is_visited_once_in_order_and_within_the_batch_size(count, size):
    rows = np.arange(count)
    doubled, sizes = map_batches(
        lambda b: (2 * b, np.full(len(b), len(b))), rows, batch_size=size, description=""
    )
    np.testing.assert_array_equal(doubled, 2 * rows)
    assert sizes.max(initial=0) <= size


def test_an_error_in_one_batch_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        map_batches(lambda b: 1 / int(b[0]), np.arange(40), batch_size=4, description="")


def test_only_a_long_run_shows_progress(monkeypatch, capsys):
    monkeypatch.delenv("SSC_ENSEMBLE_QUIET")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    for name, seconds in (("short", 0), ("long", 2.2)):
        map_batches(
            lambda b, s=seconds: time.sleep(s) or b, np.arange(8), batch_size=4, description=name
        )
    shown = capsys.readouterr().err
    assert "long" in shown and "short" not in shown


def test_nested_bars_stay_on_one_line_outside_a_terminal(monkeypatch, capsys):
    monkeypatch.delenv("SSC_ENSEMBLE_QUIET")
    clock = itertools.count(step=10)
    monkeypatch.setattr("tqdm.std.time", lambda: next(clock))
    with progress_bar("outer", 3, "run") as outer:
        for _ in range(3):
            map_batches(lambda b: b, np.arange(8), batch_size=4, description="inner")
            outer.update()
    shown = capsys.readouterr().err
    assert "outer" in shown and "\n" not in shown
