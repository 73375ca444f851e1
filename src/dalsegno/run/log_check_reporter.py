"""Telling the user, and recording, what the journal's thread has found in the logged values."""

import operator
import sys
from collections.abc import Callable
from typing import Any

from dalsegno import shell
from dalsegno.folder_handle import FolderHandle
from dalsegno.journal import metrics
from dalsegno.journal.console import RunConsole
from dalsegno.journal.journal import JournalWriter
from dalsegno.journal.non_finite import NonFiniteLossSpan

_MAX_ANNOUNCED = 5


class LogCheckReporter:
    """The reporter of the resume's check and of losses that are not finite."""

    def __init__(
        self,
        folder: FolderHandle,
        console: RunConsole,
        journal: JournalWriter,
        record: Callable[..., None],
        ranks: int,
        *,
        is_recipe: bool,
    ) -> None:
        """`record` adds its keyword arguments to this launch's row of `starts.jsonl`."""
        self._folder, self._console, self._journal, self._record = folder, console, journal, record
        self._with_ranks, self._is_recipe = ranks > 1, is_recipe
        self._announced: list[dict[str, Any]] = []
        self._check_reported = False

    def report_new(self) -> None:
        """Report what has been found since the last call. Call it on the loop's thread."""
        check, new_losses = self._journal.resume_check, self._journal.non_finite.new
        if check and check.result and not self._check_reported:
            self._check_reported = True
            self._record(resume_check=check.result.to_json())
            (self._console.warn if check.result.outcome == "differed" else self._console.info)(check.result.describe())
        while new_losses:
            self._announce(new_losses.popleft())

    def describe_cause(self, finite_step: int, step: int) -> str:
        """Sentences on which step spoilt a state that was finite at `finite_step`, and is not at `step`."""
        if loss := self._journal.non_finite.find_cause(finite_step, step):
            return self._describe(loss)
        return f"Every logged loss was finite up to it. To look for the cause: {self._replay_command(step)}"

    def _announce(self, loss: NonFiniteLossSpan) -> None:
        if len(self._announced) == _MAX_ANNOUNCED:
            return
        indices = {rank: each and list(map(_index_to_json, each)) for rank, each in loss.indices.items()}
        value = metrics.to_json_number(loss.value)
        self._announced.append({"step": loss.step, "name": loss.name, "value": value, "indices": indices})
        self._record(non_finite=self._announced)
        # Not a Python warning: many scripts silence those, and a loop that skips such updates may make them errors.
        self._console.info(self._describe(loss))
        if len(self._announced) == _MAX_ANNOUNCED:
            self._console.info(f"Further losses that are not finite are not announced. {metrics.NAME} has them all.")

    def _describe(self, loss: NonFiniteLossSpan) -> str:
        return (
            f"'{loss.name}' became {loss.value} at step {loss.step}.{loss.describe_batch(with_ranks=self._with_ranks)} "
            f"To find the cause: {self._replay_command(loss.step)}"
        )

    def _replay_command(self, step: int) -> str:
        command = f"dalsegno replay {shell.quote(str(self._folder))} --step {step}"
        if self._is_recipe:
            return command
        # A rank does not know the arguments that torchrun was given.
        return f"{command} -- {'YOUR TORCHRUN COMMAND' if self._with_ranks else shell.join(sys.orig_argv)}"


def _index_to_json(index: Any) -> int | str:
    try:
        return operator.index(index)
    except TypeError:
        return str(index)
