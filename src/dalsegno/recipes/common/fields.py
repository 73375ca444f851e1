"""Field types and shorthands that the built-in recipes' configs share."""

import dataclasses
from typing import Annotated, Any

from pydantic import Field

from dalsegno.audio import Mel

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


def expand_mel_config(given: Any, default: str) -> Any:
    """A config's `mel`, which may be a name or have one, with every field filled in."""
    given = {"name": given} if isinstance(given, str) else given
    if not isinstance(given, dict):
        return given
    named = dataclasses.asdict(Mel.named(str(given.get("name", default))))
    return named | {key: value for key, value in given.items() if key != "name"}
