"""Following the logged value that decides the best checkpoint."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any

from dalsegno.checkpoint.manifest import Manifest
from dalsegno.checkpoint.retention import Best, best_by_rule, is_improvement
from dalsegno.journal.metrics import Row


class BestTracker:
    """The best value so far of the metric that `best=` names. Without a rule, nothing is ever an improvement.

    Attributes:
        step: That of the last improvement in this launch.
    """

    def __init__(self, rule: Best | None, resumed: Manifest | None, manifests: Collection[Manifest]) -> None:
        if rule and resumed and resumed.best and resumed.best.get("name") == rule.name:
            rule = dataclasses.replace(rule, since=resumed.best["since"])
        self._rule = rule
        self.step: int | None = None
        self._value: float | None = None
        self._missing_name: str | None = None
        if rule:
            if best := best_by_rule(rule, manifests):
                self._value = best.metrics[rule.name]
            if not any(rule.name in manifest.metrics for manifest in manifests):
                self._missing_name = rule.name

    def update(self, row: Row) -> bool:
        """Return whether a logged row holds a new best."""
        rule = self._rule
        if rule is None or not hasattr(row.get(rule.name), "real"):
            return False
        self._missing_name = None
        value = float(row[rule.name])
        if row["step"] < rule.since or not is_improvement(rule, value, self._value):
            return False
        self._value, self.step = value, row["step"]
        return True

    def reset(self, step: int) -> None:
        """Let only the steps after `step` compete."""
        if self._rule:
            self._rule, self._value = dataclasses.replace(self._rule, since=step + 1), None

    def looks_misspelled(self, logged: Iterable[str]) -> bool:
        """Whether other values of the metric's group, such as `val/`, have been logged without it."""
        group = (self._missing_name or "").rpartition("/")[0]
        return bool(group) and any(name.startswith(f"{group}/") for name in list(logged))

    def pop_missing_name(self) -> str | None:
        """The metric's name if it has never been logged as a number. It is given only once."""
        name, self._missing_name = self._missing_name, None
        return name

    def to_json(self) -> dict[str, Any] | None:
        """The value of `manifest.best`."""
        return dataclasses.asdict(self._rule) if self._rule else None
