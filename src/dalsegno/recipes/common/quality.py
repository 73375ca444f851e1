"""The predicted quality of many clips, for the `evaluate` and the validation of recipes that make sound."""

import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

import dalsegno as ds
from dalsegno.errors import ConfigError
from dalsegno.recipes.common import judges
from dalsegno.recipes.common.judge_networks import DistillMOS
from dalsegno.recipes.common.metrics import WeightedMean

_VALIDATION_SECONDS = 60


class QualityMeter:
    """The mean score from 1 to 5 of clips that arrive one by one. Without a judge, or without clips, it is `None`.

    The judge hears 7.68 s at once, and would take padding for a fault. So clips are joined until they fill that, and
    what is left at the end goes with the clips before it. No more than two such groups are held.
    """

    def __init__(self, judge: judges.QualityJudge | None, sample_rate: int, *, hop_seconds: float = 3) -> None:
        self._judge, self._sample_rate, self._hop_seconds = judge, sample_rate, hop_seconds
        self._mean = WeightedMean()
        self._full: list[Tensor] = []
        self._filling: list[Tensor] = []

    def add(self, wave: Tensor) -> None:
        if self._judge is None or not len(wave):
            return
        self._filling.append(wave)
        if sum(map(len, self._filling)) * judges.RATE >= DistillMOS.WINDOW * self._sample_rate:
            self._score(self._full)
            self._full, self._filling = self._filling, []

    def finish(self) -> float | None:
        """The score of all clips, in which each second counts alike."""
        self._score(self._full + self._filling)
        self._full, self._filling = [], []
        return None if self._mean.value is None else round(self._mean.value, 3)

    def _score(self, waves: list[Tensor]) -> None:
        if self._judge and waves:
            score = self._judge.score(waves, self._sample_rate, hop_seconds=self._hop_seconds)
            self._mean.add(score, sum(map(len, waves)))


def evaluation_judge() -> judges.QualityJudge | None:
    """The judge, or `None` after a warning that says how to install it."""
    try:
        return judges.QualityJudge()
    except ConfigError as error:
        warnings.warn(f"There is no quality score. {error}", stacklevel=3)
        return None


class QualityValidator:
    """The source of `val/quality`, which is logged if the judge is installed.

    Raises:
        ConfigError: The judge is not installed, and `best_metric` needs it.
    """

    def __init__(self, best_metric: str, sample_rate: int) -> None:
        self._sample_rate = sample_rate
        self._judge: judges.QualityJudge | None = None
        try:
            self._judge = judges.QualityJudge()
        except ConfigError as error:
            if best_metric == "quality":
                raise ConfigError(f"best_metric=quality needs the quality model. {error}") from None

    @torch.no_grad()
    def measure(self, waves: Iterable[Tensor]) -> dict[str, float]:
        """What to log of the first minute of these waves. Without the judge, none of them is asked for."""
        if self._judge is None:
            return {}
        meter, samples = QualityMeter(self._judge, self._sample_rate, hop_seconds=7), 0
        for wave in waves:
            meter.add(wave)
            samples += len(wave)
            if samples >= _VALIDATION_SECONDS * self._sample_rate:
                break
        score = meter.finish()
        return {} if score is None else {"quality": score}


def best_rule(config: Any) -> ds.Best:
    """What the config's `best_metric` makes the best checkpoint: the highest quality, or the lowest error."""
    name = f"val/{config.best_metric}"
    return ds.highest(name) if config.best_metric == "quality" else ds.lowest(name)
