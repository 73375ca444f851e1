"""The ranks of a run, acting as one. A single process is a team of one, and pays for no messages."""

import socket
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from dalsegno import ranks
from dalsegno.checkpoint.manifest import Manifest
from dalsegno.checkpoint.saver import Part, Saver
from dalsegno.checkpoint.store import Store
from dalsegno.errors import CheckpointError, Error
from dalsegno.journal import metrics, starts
from dalsegno.run.archive import Archive, Terms
from dalsegno.run.pooling import Pool

Place = Literal["run.save()", "run.steps()", "run.close()"]


class Team:
    """Every rank makes the same calls, except of `hold`, `file_own` and `join`.

    Attributes:
        archive: The run's folder, on the primary alone.
    """

    def __init__(self, exits: ExitStack) -> None:
        self.ranks, self._savers = ranks.Ranks(), ranks.Ranks()
        exits.callback(self._savers.close)
        exits.callback(self.ranks.close)
        self.archive: Archive | None = None
        self._pool = Pool(self.ranks, None)
        self._writer: Archive | Saver | None = None

    def open(self, folder: Path, terms: Terms) -> Manifest | None:
        """Take the folder, and return the checkpoint to go on from."""

        def lock() -> Manifest | None:
            try:
                self._writer = self.archive = Archive(folder, terms, self._savers)
            except CheckpointError as error:
                if self.ranks.size < ranks.get_world_size():
                    error.add_note("Under torchrun, call torch.distributed.init_process_group before ds.Run.")
                raise
            return self.archive.resumed

        def look() -> None:
            if not (folder / starts.NAME).is_file():
                raise CheckpointError(
                    f"Rank {self.ranks.rank} on {socket.gethostname()} finds no run in {folder}. Give all ranks the "
                    "same folder, on a file system that all machines share."
                )

        self._pool = Pool(self.ranks, terms.best.name if terms.best else None)
        manifest = self.ranks.on_primary(lock)
        self.ranks.each(look)
        if self.archive and self.ranks.size > 1 and ranks.may_hang_on_restart():
            self.archive.console.warn(
                "After a restart by torchrun, PyTorch's init_process_group can hang or fail on the addresses of the "
                "old processes. Start torchrun with TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 in its environment."
            )
        self._writer = self._writer or Saver(Store(folder), terms.keep, self._savers)
        return manifest

    def hold(self, step: int, values: dict[str, Any]) -> None:
        """Keep values for the next `file`."""
        if values:
            self._pool.add(step, values)

    def file(self) -> bool:
        """Hand all ranks' values to the journal, and return whether they hold a new best."""
        rows = self._pool.pooled()
        return self.ranks.on_primary(lambda: self.archive is not None and self.archive.file(rows))

    def file_own(self) -> list[str]:
        """The same for the primary's values, when the others cannot be asked. Returns the names that this rank held."""
        rows = self._pool.own()
        if self.archive:
            self.archive.file(rows)
        return list(dict.fromkeys(name for row in rows for name in row if name not in metrics.RESERVED))

    def end_step(self, step: int, values: dict[str, Any], *reasons: bool) -> tuple[bool, ...]:
        """Whether the step is a new best, and for each reason to save, whether any rank has it.

        This is the one message that a step costs. What has failed in any rank's background is raised on all.
        """
        pooling, failure = self._pool.add(step, values), None
        try:
            self._written().check()
        except Error as error:
            failure = error
        failed, pooling, *agreed = self.ranks.any(failure is not None, pooling, *reasons)
        if failed:
            self.ranks.each(lambda: _raise(failure) if failure else self._written().wait())
        return ((pooling or any(agreed)) and self.file(), *agreed)

    def meet(self, place: Place, save: Callable[[], None]) -> None:
        """Outside the loop, wait for all ranks. One that waits to begin or to close joins the saves of the others."""
        while True:
            saving, beginning, closing = self.ranks.any(
                place == "run.save()",
                place == "run.steps()",
                place == "run.close()",
                waiting=f" in {place}. Every rank must get there",
            )
            if not saving and beginning and closing:
                raise ranks.Lost("One rank has closed its run, and another begins the loop. Call run.steps on all.")
            if saving:
                save()
            if not saving or place == "run.save()":
                return

    def save(self, step: int, state: Callable[[], Mapping[str, Part]], labels: list[str], loop: dict[str, Any]) -> None:
        """Start a checkpoint with every rank's `state` and `labels`, and the primary's `loop`."""
        writer, parts = self._written(), dict[str, Part]()

        def prepare() -> list[str]:
            writer.wait()
            parts.update(state())
            return labels

        labels = [label for each in self.ranks.each(prepare) for label in each]
        if isinstance(writer, Archive):
            writer.save(step, parts, labels, loop)
        else:
            writer.save(step, parts, None)

    def wait(self) -> None:
        """Return once the last save is published."""
        self.ranks.each(self._written().wait)

    def join(self) -> None:
        """Finish a save under way while the process group is sure to exist. This rank may call it alone."""
        if self.ranks.size > 1:
            self._written().join()

    def close(self, *, outcome: str, step: int, patient: bool) -> None:
        """Finish this rank's writing."""
        if self.archive:
            self.archive.close(outcome=outcome, step=step, patient=patient)
        elif self._writer and patient:
            self._writer.wait()

    def _written(self) -> Archive | Saver:
        assert self._writer is not None
        return self._writer


def _raise(error: Error) -> None:
    raise error
