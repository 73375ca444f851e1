"""What `dalsegno replay` asks of the script that it starts, and what each of that script's ranks answers."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any, Literal, Self

from dalsegno import files
from dalsegno.errors import ConfigError

ENV_VARIABLE = "DALSEGNO_REPLAY"  # The scratch folder.
RUN_FOLDER = "run"
AUDIO_FOLDER = "audio"
DONE = "done"  # An empty file: every rank has written all that it found.
GRADIENT_NORM = "the gradient norm"
_REQUEST = "request.json"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayRequest:
    """The step to examine. The run in `scratch / RUN_FOLDER` stands in for the `original`.

    Attributes:
        recent: Each logged name's last values before the step.
        sample_rate: That of the waves in a batch, if the user gave it.
        likely_sample_rate: That of the config or of logged audio, for a data set that tells none.
    """

    scratch: Path
    original: str
    step: int
    recent: dict[str, list[float]]
    sample_rate: int | None
    likely_sample_rate: int | None

    def redirect(self, folder: Path) -> Path:
        """The folder to use in place of the one that the script names. Any but the replayed run is refused."""
        copy = self.scratch / RUN_FOLDER
        if files.real_path(folder) not in (copy, Path(self.original)):
            raise ConfigError(
                f"The command opens a run in {folder}, and the one to replay is {self.original}. Give the command "
                'that folder, or "{run}" in its place.'
            )
        return copy

    def write(self) -> None:
        """Leave it for `from_environment`."""
        fields = {name: value for name, value in vars(self).items() if name != "scratch"}
        files.write_text(self.scratch / _REQUEST, json.dumps(fields))

    @classmethod
    def from_environment(cls) -> Self | None:
        """The request, if this process is a replay."""
        if ENV_VARIABLE not in os.environ:
            return None
        scratch = Path(os.environ[ENV_VARIABLE])
        return cls(scratch=scratch, **json.loads((scratch / _REQUEST).read_bytes()))


@dataclasses.dataclass(kw_only=True)
class ItemReport:
    """One item of the step's batch.

    Attributes:
        index: Its index in the data set, if the loader tells.
        clip: Its file, and the stretch of it.
        peak: Its largest finite magnitude, or its wave's if it has one.
        audio: The names of the files that were written of it.
        alone: The watched value, with a batch of nothing but this item.
    """

    index: str | None = None
    clip: str | None = None
    text: str | None = None
    peak: float | None = None
    finite: bool = True
    audio: list[str] = dataclasses.field(default_factory=list)
    alone: float | None = None


@dataclasses.dataclass(kw_only=True)
class Blame:
    """The result of running the step again with other choices of its items.

    Attributes:
        symptom: What is wrong with the `watched` value, if anything. An `outlier` is an item, in an ordinary step.
        cause: `items` are the `culprits`, by position. With `weights`, most items give the symptom on their own.
        without: The watched value with another item in the culprits' place.
    """

    watched: str
    symptom: Literal["not finite", "spike", "outlier"] | None
    cause: Literal["items", "weights", "unknown"] = "unknown"
    culprits: list[int] = dataclasses.field(default_factory=list)
    without: float | None = None


@dataclasses.dataclass(kw_only=True)
class Findings:
    """What one rank has found in the step.

    Attributes:
        ended: The script came to the end of the step, with no exception or `break`.
        values: The numbers that this rank logged.
        gradients: The norm of each parameter's gradient, as `backward` gave it, before any unscaling or clipping.
        broken_weights: The parameters that were not finite when the step began.
        non_finite: Sentences on where values first ceased to be finite.
        non_finite_rows: Which rows of the batch that first output was not finite in.
    """

    rank: int
    items: list[ItemReport]
    broken_weights: list[str]
    ended: bool = False
    values: dict[str, float] = dataclasses.field(default_factory=dict)
    gradients: dict[str, float] = dataclasses.field(default_factory=dict)
    non_finite: list[str] = dataclasses.field(default_factory=list)
    non_finite_rows: list[int] = dataclasses.field(default_factory=list)
    blame: Blame | None = None

    def write(self, scratch: Path) -> None:
        """Leave it for `read_all`, in place of this rank's earlier findings."""
        files.write_text(scratch / f"findings-{self.rank:06d}.json", json.dumps(dataclasses.asdict(self)))

    @classmethod
    def read_all(cls, scratch: Path) -> list[Self]:
        """The findings of the ranks that reached the step."""
        found = []
        for path in sorted(scratch.glob("findings-*.json")):
            fields: dict[str, Any] = json.loads(path.read_bytes())
            fields["items"] = [ItemReport(**each) for each in fields["items"]]
            fields["blame"] = fields["blame"] and Blame(**fields["blame"])
            found.append(cls(**fields))
        return found
