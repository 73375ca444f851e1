"""The `full` section of the vits recipe's config. Its defaults are the paper's."""

from typing import Annotated, Literal

from pydantic import Field

from dalsegno.recipes import ConfigSection
from dalsegno.recipes.common.fields import Count, Fraction, Positive, Weight
from dalsegno.recipes.common.optim import GANOptimConfig


class FullOptimConfig(GANOptimConfig):
    """The two optimizers. The paper decays its rates by epochs, which on LJ Speech comes to this `half_life`."""

    lr: Positive = 2e-4
    discriminator_lr: Positive = 2e-4
    ramp: Count = 200
    half_life: Count = 270_000
    max_norm: Positive = 1000


class FullLossConfig(ConfigSection):
    """The weight of each of the generator's losses.

    Attributes:
        mel: The weight of the mel spectrogram's error.
        kl: The weight of the KL divergence between the latents of the audio and of the text.
        duration: The weight of the duration predictor's loss.
        adversarial: The weight of the adversarial loss.
        feature_matching: The weight of the feature-matching loss.
    """

    mel: Weight = 45
    kl: Weight = 1
    duration: Weight = 1
    adversarial: Weight = 1
    feature_matching: Weight = 2


class RebuildConfig(ConfigSection):
    """The first phase of a run whose `--init` lacks networks that training needs.

    Attributes:
        steps: The length of this phase, which counts towards the run's `steps`.
        lr: The first learning rate of the generator's missing parts. It falls to a tenth by the end.
    """

    steps: Annotated[int, Field(ge=0)] = 5000
    lr: Positive = 1e-3


class FullConfig(ConfigSection):
    """The settings of `method: full`.

    Attributes:
        segment_frames: The length of the crop of each clip that is decoded to a wave, in latent frames.
        ema_decay: The decay of the weights' moving average, which validation and `generate` use.
        periods: The periods of the multi-period discriminator.
        discriminator_channels: The width of the discriminators' widest layers.
        optim: The two AdamW optimizers and their learning-rate schedule.
        loss: The weight of each of the generator's losses.
        rebuild: A first phase that trains the networks which the model of `--init` lacks, as an ONNX voice does.
    """

    segment_frames: Annotated[int, Field(ge=1, le=2**14)] = 32
    ema_decay: Fraction = 0.999
    periods: tuple[Count, ...] = (2, 3, 5, 7, 11)
    discriminator_channels: Literal[64, 128, 256, 512, 1024] = 1024
    optim: FullOptimConfig = FullOptimConfig()
    loss: FullLossConfig = FullLossConfig()
    rebuild: RebuildConfig = RebuildConfig()
