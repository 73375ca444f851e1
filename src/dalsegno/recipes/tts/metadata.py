"""What a trained model knows of its corpus, and cannot speak without."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from dalsegno.errors import CheckpointError

_VERSION = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class TTSMetadata:
    """The symbols, speakers and statistics of a model's corpus. The defaults suit one that is unknown.

    The attributes' names are those of the stored form.

    Attributes:
        symbols: In the order of the embedding's rows. The first is padding.
        heard: Those that were in the training text.
        speakers: In the order of their rows, the one with most clips first. `""` is a speaker without a name.
        longest: The most characters that a pronunciation in training had.
        seconds_per_symbol: The usual pace.
        closes: Nearly every training text ends with a punctuation mark, so the model waits for one.
    """

    language: str
    symbols: list[str]
    heard: list[str]
    speakers: list[str] = dataclasses.field(default_factory=lambda: [""])
    longest: int = 160
    seconds_per_symbol: float = 0.08
    closes: bool = False

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Restore what `to_dict` returned."""
        if stored.get("version") != _VERSION:
            raise CheckpointError("This model's symbols are missing, or were stored by a later dalsegno. Upgrade.")
        return cls(**{field.name: stored[field.name] for field in dataclasses.fields(cls)})

    def speaker_id(self, speaker: str | None) -> int:
        """The speaker's row in the embedding. An unknown speaker gets the first."""
        return self.speakers.index(speaker or "") if (speaker or "") in self.speakers else 0

    def to_dict(self) -> dict[str, Any]:
        """The plain data that checkpoints store."""
        return {"version": _VERSION, **dataclasses.asdict(self)}
