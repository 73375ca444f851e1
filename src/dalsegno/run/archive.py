"""All that a run writes to its folder. Only the primary rank has one of these."""

import dataclasses
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from dalsegno.checkpoint import tree
from dalsegno.checkpoint.manifest import Manifest
from dalsegno.checkpoint.retention import Best, Keep
from dalsegno.checkpoint.saver import Part, Saver
from dalsegno.checkpoint.store import Store
from dalsegno.config import sources
from dalsegno.errors import CheckpointError, suggest
from dalsegno.journal import metrics, starts
from dalsegno.journal.console import Console
from dalsegno.journal.journal import Journal
from dalsegno.journal.relay import Sink
from dalsegno.ranks import Ranks
from dalsegno.run import conditions, folder, resuming


@dataclasses.dataclass(frozen=True, kw_only=True)
class Terms:
    """What the script asked of its run."""

    config: dict[str, Any]
    seed: int
    keep: Keep
    best: Best | None
    allowed: list[str]
    restart: bool
    sinks: tuple[Sink, ...]
    media_budget: int


class Archive:
    """A locked run folder with its journal and its saver.

    Attributes:
        resumed: The checkpoint that the run goes on from.
    """

    def __init__(self, path: Path, terms: Terms, savers: Ranks) -> None:
        """Check everything first, so that a start which is refused leaves the run as it was."""
        self._path, self._terms = path, terms
        self._config = tree.encode(terms.config, "config").tree
        self.console = Console(path)
        with self._writing(), ExitStack() as stack:
            stack.enter_context(folder.claimed(path))
            earlier = folder.set_aside(path, asked=terms.restart)
            store, self._starts = Store(path), starts.read(path)
            store.recover()
            self.resumed, damaged = resuming.choose(store, self._starts)
            changes = []
            if self.resumed:
                changes = resuming.config_changes(
                    path, self.resumed, self._starts, terms.config, terms.seed, terms.allowed
                )
            self._starts.append(conditions.start_row(savers.size))
            self._record(
                step=self.resumed.step if self.resumed else 0,
                saved=self.resumed is not None,
                changes={change.key: tree.encode([change.old, change.new], change.key).tree for change in changes},
            )
            if earlier:
                self.console.info(f"The old run is now in {earlier}.")
            if self.resumed:
                for step, damage in damaged.items():
                    self.console.warn(
                        f"The checkpoint of step {step} is damaged: {damage}. It is now {store.set_aside(step)}, "
                        f"and the run goes on from step {self.resumed.step}."
                    )
            else:
                sources.write(path / folder.CONFIG, terms.config)
            for change in changes:
                self.console.info(f"Config change: {change}")
            self._saver = Saver(store, terms.keep, savers)
            if terms.best and self.resumed and (self.resumed.best or {}).get("name") == terms.best.name:
                since = (self.resumed.best or {})["since"]
                self._terms = terms = dataclasses.replace(terms, best=dataclasses.replace(terms.best, since=since))
            best = terms.best.among(self._saver.manifests.values()) if terms.best else None
            self._best = best.metrics[terms.best.name] if best and terms.best else None
            self._best_seen = best is not None
            row = self.resumed.loop["row"] if self.resumed else None
            self.journal = Journal(path, terms.config, row, terms.sinks, terms.media_budget)
            stack.enter_context(self.console.filing_log_records())
            self._lock = stack.pop_all()

    def begin(self, parts: Iterable[Part], **facts: Any) -> None:
        """The loop starts, so this start's config has proved usable and becomes the run's."""
        with self._writing():
            if self.resumed:
                sources.write(self._path / folder.CONFIG, self._terms.config)
            self._record(config=self._config, seed=self._terms.seed, **facts)
            self._saver.check_space(parts)
        self.check()

    def file(self, rows: Iterable[metrics.Row]) -> bool:
        """Hand rows to the journal, and return whether they hold a new best."""
        improved = False
        for row in rows:
            improved |= self._improves(row)
            self.journal.add(row)
        return improved

    def _improves(self, values: Mapping[str, Any]) -> bool:
        rule = self._terms.best
        if rule is None or isinstance(values.get(rule.name, {}), dict) or not hasattr(values[rule.name], "real"):
            return False
        self._best_seen, value = True, float(values[rule.name])
        if not rule.beats(value, self._best):
            return False
        self._best = value
        return True

    def forget_best(self, step: int) -> None:
        """Let only later steps compete."""
        if rule := self._terms.best:
            self._terms = dataclasses.replace(self._terms, best=dataclasses.replace(rule, since=step + 1))
            self._best = None

    def is_milestone(self, step: int) -> bool:
        """Whether `Keep(every=...)` wants this step for good."""
        return bool(self._terms.keep.every and step and step % self._terms.keep.every == 0)

    def check_best(self) -> None:
        """Warn, once, if the value that decides the best checkpoint has never been logged."""
        if self._terms.best and not self._best_seen:
            self._best_seen, name = True, self._terms.best.name
            self.journal.mark().result()
            self.console.warn(
                f"best= watches '{name}', which has not been logged as a number so far, so no checkpoint is "
                f"kept as the best. {suggest(name, self.journal.latest)}"
            )

    def save(self, step: int, parts: Mapping[str, Part], labels: list[str], loop: dict[str, Any]) -> None:
        """Start a checkpoint. It is published after the log up to its step is on the disk."""
        self.wait()
        mark, terms, earlier = self.journal.mark(), self._terms, self._saver.manifests.get(step)
        # Other values of its group, such as `val/`, have come without it: probably a slip of the pen.
        group = terms.best.name.rpartition("/")[0] if terms.best else ""
        if not self._best_seen and group and any(name.startswith(f"{group}/") for name in list(self.journal.latest)):
            self.check_best()

        def describe() -> Manifest:
            row = mark.result()
            return Manifest(
                step=step,
                time=round(time.time(), 3),
                metrics=metrics.numbers(row),
                labels=list(dict.fromkeys([*(earlier.labels if earlier else ()), *labels])),
                permanent=self.is_milestone(step) or bool(earlier and earlier.permanent),
                best=dataclasses.asdict(terms.best) if terms.best else None,
                config=self._config,
                loop=loop | {"seed": terms.seed, "row": row},
            )

        self._saver.save(step, parts, describe)

    def amend(self, step: int) -> None:
        """Bring a checkpoint's manifest up to date with the log."""
        self.wait()
        row = self.journal.mark().result()
        if (old := self._saver.manifests.get(step)) and row.get("step") == step and row != old.loop["row"]:
            self._saver.amend(dataclasses.replace(old, metrics=metrics.numbers(row), loop=old.loop | {"row": row}))

    def check(self) -> None:
        """Bring what happened in the background to the loop: warnings, and failures."""
        for messages in (self.journal.warnings, self._saver.warnings):
            while messages:
                self.console.warn(messages.popleft())
        if self._saver.manifests and not self._starts[-1]["saved"]:
            with suppress(OSError):  # Tried again at the next step.
                self._record(saved=True)
        self._saver.check()
        self.journal.check()

    def wait(self) -> None:
        """Return when the save under way is published."""
        self._saver.wait()
        self.check()

    def join(self) -> None:
        """The same, and leave a failure for later."""
        self._saver.join()

    def close(self, *, outcome: str, step: int, patient: bool) -> None:
        """Finish writing, record how this start ended, and free the folder."""
        with self._lock:
            try:
                if patient:
                    self._saver.wait()
            except BaseException as error:
                outcome = f"failed: {error}"
                raise
            finally:
                self._saver.abandon()
                self.console.end()
                self.journal.close(patient=patient)
                with suppress(OSError):
                    self._record(outcome=outcome, last_step=step, saved=bool(self._saver.manifests))
            self.check()

    def _record(self, **facts: Any) -> None:
        starts.write(self._path, [*self._starts[:-1], self._starts[-1] | facts])
        self._starts[-1] |= facts

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CheckpointError(
                f"{error.filename or self._path} cannot be used: {error.strerror or error}. "
                "Free some space or mend the cause, then run the same command again."
            ) from error
