"""The `adapt` section of the vits recipe's config."""

from typing import Annotated

from pydantic import Field

from dalsegno.recipes import ConfigSection
from dalsegno.recipes.common.fields import Count, Positive, Weight

_Steps = Annotated[int, Field(ge=0)]


class AdaptConfig(ConfigSection):
    """The settings of `method: adapt`. Its phases run in the order of their keys, and count towards the run's `steps`.

    Attributes:
        base_speaker: Who to start from, if the base voice has several speakers. The default is its first.
        max_minutes: The most audio that is used. More does not help so small a model.
        spoken_minutes: About how much speech the base voice generates for the first phase.
        posterior_steps: The length of the first phase, which learns to encode recordings as the base voice's latents.
        prosody_steps: The length of the second phase, which learns the speaker's rhythm and pitch.
        timbre_steps: The last phase learns the speaker's timbre. It lasts until the run ends, and its learning rate has
            fallen after this many steps.
        lr: The highest learning rate of each phase.
        pitch_kl: The weight of the KL divergence that holds the prior near the base voice's as the pitch is learnt.
    """

    base_speaker: str | None = None
    max_minutes: Positive = 60
    spoken_minutes: Positive = 10
    posterior_steps: Count = 1000
    prosody_steps: _Steps = 200
    timbre_steps: Count = 1200
    lr: Positive = 2e-3
    pitch_kl: Weight = 0.1
