"""A clip, and what can be wrong with one."""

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
        """The length. Without an `end`, the file is opened for it."""
        return (decoding.seconds_in(Path(self.path)) if self.end is None else self.end) - self.start

    def load(self, sample_rate: int) -> "Tensor":
        """Mono float32 samples at this rate. Of a stretch, only that is decoded where the format allows."""
        import torch

        from dalsegno.audio.io import load

        if not self.start and self.end is None:
            return load(self.path, sample_rate)[0]
        return torch.from_numpy(decoding.read_span(Path(self.path), *span(self, sample_rate), sample_rate))


def span(clip: Clip, sample_rate: int) -> tuple[int, int]:
    """A clip's first sample within its file, and its number of samples."""
    first = round(clip.start * sample_rate)
    return first, max(round((clip.start + clip.seconds) * sample_rate) - first, 1)


@dataclasses.dataclass(frozen=True, slots=True)
class Problem:
    """An error would break training; a warning would not. `clip` is the clip concerned, if it is about one."""

    path: Path
    kind: str
    severity: Literal["error", "warning"]
    cause: str
    remedy: str
    source: Path | None = None
    line: int | None = None
    clip: Clip | None = None

    @classmethod
    def of(cls, clip: Clip, kind: str, severity: Literal["error", "warning"], cause: str, remedy: str) -> "Problem":
        """A problem with one clip."""
        return cls(clip.path, kind, severity, cause, remedy, clip.source, clip.line, clip)

    @property
    def place(self) -> str:
        """The file, and the line that named it."""
        if self.line is None or self.source is None:
            return str(self.path)
        return (
            f"{self.path}, line {self.line}"
            if self.path == self.source
            else f"{self.path} ({self.source.name}, line {self.line})"
        )

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}. {self.remedy}."


@dataclasses.dataclass
class Listing:
    """All that a reader found. A clip that has a problem here cannot be opened."""

    layout: str
    clips: list[Clip] = dataclasses.field(default_factory=list)
    problems: list[Problem] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
