"""The records of a data set: a clip, a problem with one, and the result of scanning for them."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from dalsegno.audio import decoding

if TYPE_CHECKING:
    from torch import Tensor


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Clip:
    """One recording of a data set, or a stretch of one, with its transcript and other labels.

    Attributes:
        path: The audio file.
        text: The transcript, if there is one.
        speaker: The speaker's name, if the data set gives it.
        language: The language, if the data set gives it.
        phonemes: The pronunciation, if the data set gives it, as a FastSpeech 2 list does.
        split: `"train"`, `"val"` or `"test"`, if the data set has splits.
        model_labelled: Whether a speech recognizer wrote the transcript.
        start: Where the clip begins in the file, in seconds.
        end: Where it ends, in seconds. `None` is the end of the file.
        source: The list file that named the clip.
        line: The line in that file.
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
        """Return the clip's audio as mono float32 `[samples]`. Where the format allows, only its stretch is decoded.

        Args:
            sample_rate: The rate to resample to, in Hz.
        """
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
    """Something that is wrong with a data set, as `dalsegno check` reports it. Print it for the whole message.

    Attributes:
        path: The file that has the problem.
        kind: A short label by which problems are grouped, such as `"too-short"`.
        severity: `"error"` if it would break training, and otherwise `"warning"`.
        cause: A sentence that says what is wrong, without its full stop.
        remedy: A sentence that says what to do, without its full stop.
        source: The list file that named the file.
        line: The line in that list.
        clip: The clip concerned, if there is one.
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
        """Make a problem that concerns one clip.

        Args:
            clip: The clip, which gives the path, the list and the line.
            kind: A short label, such as `"too-short"`.
            severity: `"error"`, for which training drops the clip, or `"warning"`.
            cause: What is wrong.
            remedy: What to do about it.
        """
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
