"""The cost of synthesis. It does not depend on the weights, so they are random."""

import torch
from timing import Row, interleaved, timed
from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

from dalsegno import audio, data
from dalsegno.recipes.vocoder import config, model


def synthesis(shared, scratch):
    small = config.VocoderConfig(recipe="vocoder", preset="small")
    wave = torch.cat([clip.load(22050) for clip in data.read(shared / "ljspeech")[:2]])[: 10 * 22050]
    mel, generator = audio.MelTransform(small.mel)(wave), model.build_generator(small).eval()
    v1 = {"upsample_rates": [8, 8, 2, 2], "upsample_kernel_sizes": [16, 16, 4, 4], "upsample_initial_channel": 512}
    hifigan = SpeechT5HifiGan(SpeechT5HifiGanConfig(**v1)).eval()
    with torch.no_grad():
        results = interleaved(
            5,
            {
                "ours": timed(lambda: model.synthesise(generator, mel), 5),
                "HiFi-GAN V1": timed(lambda: hifigan(mel.T)),
                "Griffin-Lim": timed(lambda: audio.griffin_lim(mel, small.mel), 5),
            },
        )
    yield Row("Vocoder `small`, synthesis of 10 s", results, 1 / 50)
