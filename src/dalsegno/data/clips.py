"""The records of a data set: a clip, a problem with one, and the result of scanning for them."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from dalsegno.audio import decoding

if TYPE_CHECKING:
    from torch import Tensor


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Clip:
    """One recording, or a stretch of one, with what its list says about it.

    Attributes:
        phonemes: As a FastSpeech 2 list gives them.
        model_labelled: The text is a recogniser's.
        start, end: Seconds within the file. `end=None` is the file's end.
        source, line: The list, and the line in it, that named the clip.
    """

    path: Path
    text: str | None = None
    speaker: str | None = None
    language: str | None = None
    phonemes: str | None = None
    split: Literal["train", "val", "test"] | None = None
    model_labelled: bool = False
    start: float = 0.0
    end: float | None = None
    source: Path | None = dataclasses.field(default=None, compare=False, repr=False)
    line: int | None = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def seconds(self) -> float:
        """The duration. Without an `end`, the file is opened to find it."""
        return (decoding.read_duration(Path(self.path)) if self.end is None else self.end) - self.start

    def load(self, sample_rate: int) -> "Tensor":
        """Mono float32 samples at this rate. Of a stretch, only that is decoded where the format allows."""
        import torch

        from dalsegno.audio.io import load

        if not self.start and self.end is None:
            return load(self.path, sample_rate)[0]
        return torch.from_numpy(decoding.read_span(Path(self.path), *sample_span(self, sample_rate), sample_rate))


def sample_span(clip: Clip, sample_rate: int) -> tuple[int, int]:
    """A clip's first sample within its file, and its number of samples."""
    first = round(clip.start * sample_rate)
    return first, max(round((clip.start + clip.seconds) * sample_rate) - first, 1)


@dataclasses.dataclass(frozen=True, slots=True)
class Problem:
    """Something that is wrong with a data set. An error would break training, and a warning would not.

    `kind` is a short label such as `too-short`. `cause` and `remedy` have no final full stop. `source` and `line` are
    the list and the line in it that named the file, and `clip` is the clip concerned, if there is one.
    """

    path: Path
    kind: str
    severity: Literal["error", "warning"]
    cause: str
    remedy: str
    source: Path | None = None
    line: int | None = None
    clip: Clip | None = None

    @classmethod
    def for_clip(
        cls, clip: Clip, kind: str, severity: Literal["error", "warning"], cause: str, remedy: str
    ) -> "Problem":
        """Make a problem that concerns one clip."""
        return cls(clip.path, kind, severity, cause, remedy, clip.source, clip.line, clip)

    @property
    def location(self) -> str:
        """The file, and the line that named it."""
        if self.line is None or self.source is None:
            return str(self.path)
        if self.path == self.source:
            return f"{self.path}, line {self.line}"
        return f"{self.path} ({self.source.name}, line {self.line})"

    def __str__(self) -> str:
        return f"{self.location}: {self.cause}. {self.remedy}."


@dataclasses.dataclass
class ScanResult:
    """The clips, problems and notes found in a folder or list. A clip that has a problem here cannot be opened.

    `has_published_splits` means that splits come from a known corpus's layout, and not from the user's list or folders.
    `absent` has the clips' paths that a note reports as not there, by their remedy.
    """

    layout: str
    clips: list[Clip] = dataclasses.field(default_factory=list)
    problems: list[Problem] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    has_published_splits: bool = False
    absent: dict[str, list[Path]] = dataclasses.field(default_factory=dict)
