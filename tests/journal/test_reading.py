"""Following a log as it grows."""

import json
import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.journal import metrics, metrics_reader, series
from dalsegno.journal.metrics_reader import MetricsReader, read_history
from dalsegno.journal.series import MetricSeries

VALUES = st.floats(-1e6, 1e6) | st.sampled_from([math.nan, math.inf])


@given(st.lists(st.lists(VALUES, max_size=30), max_size=8), st.integers(1, 9))
def test_buckets_hold_the_true_extremes_however_the_values_arrive(parts, count):
    values, grown = np.array([value for part in parts for value in part]), MetricSeries()
    steps = 3.0 * np.arange(len(values))
    with mock.patch.object(series, "MAX_BUCKETS", 8):
        for start, part in zip(np.cumsum([0, *map(len, parts)]), parts, strict=False):
            grown = grown.extend(steps[start : start + len(part)], np.array(part))
        whole = MetricSeries().extend(steps, values)
    assert grown.non_finite_spans == whole.non_finite_spans and grown.non_finite == np.sum(~np.isfinite(values))
    assert [step for first, last in grown.non_finite_spans for step in range(first, last + 1, 3)] == list(
        steps[~np.isfinite(values)]
    )
    buckets = grown.buckets.at_most(count)
    assert len(buckets.size) <= min(count, 8) and buckets.size.sum() == np.isfinite(values).sum()
    for first, last, size, mean, low, low_step, high, high_step in zip(*buckets, strict=True):
        inside = values[(steps >= first) & (steps <= last) & np.isfinite(values)]
        assert (size, low, high) == (len(inside), inside.min(), inside.max())
        assert (values[int(low_step) // 3], values[int(high_step) // 3]) == (low, high)
        assert mean == pytest.approx(inside.mean(), abs=1e-6)


def described(history):
    by_name = {
        name: (each.buckets.first_step.tolist(), each.buckets.mean.tolist()) for name, each in history.series.items()
    }
    return by_name, history.samples, history.last_step, history.holes, history.notes


@given(st.lists(st.sampled_from(["next", "next", "next", "more", "skip", "torn", "resume"]), max_size=25))
def test_following_gives_what_reading_anew_gives(tmp_path_factory, events):
    folder, step = tmp_path_factory.mktemp("run"), 0
    reader, writer = MetricsReader(folder), metrics.MetricsWriter(folder, 0)
    for time, event in enumerate(events):
        if event in ("torn", "resume"):
            writer.close()
            with (folder / metrics.NAME).open("ab") as file:
                file.write(b'{"step": 99, "lo')
            reader.update()
            writer = metrics.MetricsWriter(folder, step := max(step - 2 * (event == "resume"), 0))
        step += {"more": 0, "skip": 3}.get(event, 1)
        writer.add({"step": step, "time": time, event: time, "note": {"type": "text", "text": event}})
        writer.flush()
        with mock.patch.object(metrics_reader, "_CHUNK_BYTES", 100):
            assert reader.update() and not reader.update()
        assert described(reader.history()) == described(read_history(folder))
        assert reader.history().series[event].last == time
    writer.close()


def test_an_update_and_a_zoom_read_only_what_they_need(tmp_path, monkeypatch):
    def append(steps):
        with (tmp_path / metrics.NAME).open("a") as file:
            file.writelines(json.dumps({"step": step, "loss": step / 2}) + "\n" for step in steps)

    append(range(1, 200_001))
    reader = MetricsReader(tmp_path)
    reader.update()
    append([200_001])
    monkeypatch.setattr(metrics_reader, "_CHUNK_BYTES", 2**16)
    with mock.patch.object(MetricsReader, "_add_lines", autospec=True, side_effect=MetricsReader._add_lines) as parse:
        assert reader.update() and reader.history().series["loss"].last == 100_000.5
        assert sum(call.args[2].count(b"\n") for call in parse.call_args_list) == 2
        assert reader.zoom(9_000, 9_010)["loss"].buckets.mean.tolist() == [n / 2 for n in range(9_000, 9_011)]
        assert sum(call.args[2].count(b"\n") for call in parse.call_args_list) < 5_000
        assert reader.zoom(199_999, math.inf)["loss"].buckets.first_step.tolist() == [199_999, 200_000, 200_001]
