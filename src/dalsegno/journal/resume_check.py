"""The check that every resume makes of itself: the steps that it repeats must log what they logged before."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dalsegno.errors import format_list
from dalsegno.journal import metrics, value_names
from dalsegno.journal.metrics import Row


class LogDifference(NamedTuple):
    """A value that a repeated step logged otherwise than before. The numbers are as strict JSON holds them."""

    step: int
    name: str
    before: float | str
    now: float | str


class ResumeCheckResult(NamedTuple):
    """What a `ResumeCheck` found in the steps from `first` to `last`.

    Attributes:
        incidental: The value that differs may be a timing by an unusual name, since training's own values matched.
        expected: Why the resume was never promised to be exact.
    """

    first: int
    last: int
    difference: LogDifference | None
    incidental: bool
    expected: list[str]

    @property
    def outcome(self) -> str:
        """`matched`, `partly matched`, `differed as expected` or `differed`."""
        if self.difference is None:
            return "matched"
        if self.incidental:
            return "partly matched"
        return "differed as expected" if self.expected else "differed"

    def to_json(self) -> dict[str, Any]:
        """The value of `resume_check` in `starts.jsonl`."""
        stored: dict[str, Any] = {"outcome": self.outcome, "steps": [self.first, self.last]}
        if self.difference:
            stored |= self.difference._asdict() | {"expected": self.expected}
        return stored

    def describe(self) -> str:
        """The result for people."""
        steps = f"step {self.first:,}" if self.first == self.last else f"steps {self.first:,} to {self.last:,}"
        if self.difference is None:
            return f"The resume is checked: the values logged for {steps} match those from before the interruption."
        step, name, before, now = self.difference
        found = f"at step {step:,}, '{name}' is {now} and was {before}"
        if self.incidental:
            return (
                f"The resume is checked: the values logged for {steps} match, but not all: {found}. If that is a "
                "timing, log it under perf/. Otherwise track the state that it comes from."
            )
        if self.expected:
            return (
                f"The repeated steps differ from before: {found}. That is to be expected: "
                f"{format_list(self.expected, separator='; ')}."
            )
        return (
            f"This resume does not repeat the run: {found} before the interruption. Unless the code or the data has "
            "changed, the loop has state that is not tracked, such as a scheduler, a counter or a random generator. "
            "Training continues. To find the cause: dalsegno verify -- COMMAND"
        )


class ResumeCheck:
    """A comparison of new rows with those that were logged before the interruption, on the journal's thread.

    Attributes:
        result: Set once: when a loss, a held-out value, a gradient or a learning rate differs, or after the old rows.
    """

    def __init__(self, old_rows: Iterator[Row], expected: list[str]) -> None:
        """`expected` has the reasons, if any, why the rows may differ."""
        self.result: ResumeCheckResult | None = None
        self._old_rows: Iterator[Row] = (row for row in old_rows if metrics.PRIMARY_ONLY not in row)
        self._expected = expected
        self._old = next(self._old_rows, None)
        self._steps: tuple[int, int] | None = None
        self._differences: dict[str, LogDifference] = {}
        self._computed: set[str] = set()  # Names that have matched in many digits, so not by being constant or a count.

    def add(self, row: Row) -> None:
        """Compare a row. Only the numbers that both launches have logged count."""
        while self._old and self._old["step"] < row["step"]:
            self._old = next(self._old_rows, None)
        if self._old and self._old["step"] == row["step"]:
            self._compare(self._old, row)
            self._old = next(self._old_rows, None) if self.result is None else None
        if self._old is None:
            self.finish()

    def finish(self) -> None:
        """Give the result for the rows so far, if any value has been compared."""
        if self.result is None and self._steps:
            difference = next(iter(self._differences.values()), None)
            incidental = bool(difference and self._computed - self._differences.keys())
            self.result = ResumeCheckResult(*self._steps, difference, incidental, self._expected)
        self._old, self._old_rows = None, iter(())

    def _compare(self, old: Row, row: Row) -> None:
        step = row["step"]
        for name in metrics.numbers_in(row):
            if name not in old or isinstance(old[name], dict) or value_names.is_timing(name):
                continue
            self._steps = (self._steps[0] if self._steps else step, step)
            if old[name] == row[name]:
                if len(repr(row[name])) > 8 and isinstance(row[name], float) and not value_names.is_learning_rate(name):
                    self._computed.add(name)
                continue
            difference = self._differences.setdefault(name, LogDifference(step, name, old[name], row[name]))
            if _decides_training(name):
                self.result = ResumeCheckResult(*self._steps, difference, incidental=False, expected=self._expected)
                return


def _decides_training(name: str) -> bool:
    kinds = (value_names.is_loss, value_names.is_held_out, value_names.is_gradient, value_names.is_learning_rate)
    return any(is_kind(name) for is_kind in kinds) and not value_names.may_be_timing(name)
