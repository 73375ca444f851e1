"""The losses that rebuild what a published voice lacks, from what that voice itself says."""

from collections.abc import Collection

import torch
from torch import Tensor

from dalsegno.ops import length_mask, random_segments
from dalsegno.recipes.vits.full.batches import UtteranceBatch
from dalsegno.recipes.vits.networks.synthesizer import Scales, Synthesizer
from dalsegno.recipes.vits.spectrograms import linear_spectrogram

_SPOKEN_FRAMES = 96  # Decoded of each text. The paper's posterior encoder sees 32 frames to each side.
# In training the latents and durations follow the whole prior, not the narrower one that speaking draws from.
_UNSCALED = Scales(noise=1.0, length=1.0, duration_noise=1.0)


def distillation_losses(generator: Synthesizer, batch: UtteranceBatch, parts: Collection[str]) -> dict[str, Tensor]:
    """The voice speaks the batch's texts, and each of `parts` is scored on how well it explains that speech.

    The posterior's loss is the negative log-likelihood of each latent, up to a constant, given the spectrogram of the
    wave that was decoded from it. The durations' loss is the paper's, on the durations that the voice chose.
    """
    if "posterior" not in parts and "durations" not in parts:
        return {}
    generator.eval()
    with torch.no_grad():
        speaker = generator.embed_speakers(batch.speakers)
        prior = generator.enc_p(batch.ids, batch.token_counts)
        spoken = generator.sample_from_prior(prior, _UNSCALED, speaker)
    generator.train()

    losses = {}
    if "posterior" in parts:
        frame_counts = spoken.durations.sum(1)
        with torch.no_grad():
            latents, _ = random_segments(spoken.latents.float(), _SPOKEN_FRAMES, lengths=frame_counts)
            spectrograms = linear_spectrogram(generator.dec(latents, speaker), generator.sizes)
        mask = length_mask(frame_counts, _SPOKEN_FRAMES).unsqueeze(1).float()
        mean, log_std = (each.float() for each in generator.enc_q(spectrograms, mask, speaker))
        surprise = log_std + 0.5 * ((latents - mean) * torch.exp(-log_std)).square()
        losses["posterior"] = (surprise.mean(1, keepdim=True) * mask).sum() / mask.sum()
    if "durations" in parts:
        bounds = generator.dp.loss(prior.hidden, prior.mask, spoken.durations.unsqueeze(1).float(), speaker)
        losses["durations"] = bounds.sum() / prior.mask.sum()
    return losses
