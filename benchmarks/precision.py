"""What bfloat16 does to a waveform: the log-mel error of a published voice's decoder, against the same in float32."""

import torch

import dalsegno as ds
from dalsegno.recipes.vits.networks.decoder import Decoder

TEXT = "She sells sea shells by the shore, and the ships sail past at six."


def main():
    calls = []
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda module, inputs, wave: calls.append((module, inputs, wave)) if isinstance(module, Decoder) else None
    )
    ds.recipes.load("en_US-ljspeech-medium").speak(TEXT)
    hook.remove()
    decoder, inputs, exact = calls[0]
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        mixed = decoder(*inputs)
    to_mel = ds.audio.MelTransform(ds.audio.Mel(f_max=None))
    for name, wave in (("The wave rounded to bfloat16", exact.bfloat16()), ("The decoder under autocast", mixed)):
        errors = (to_mel(wave) - to_mel(exact)).abs()[0].mean(1)
        print(f"{name}: {errors[-1]:.3f} in the top band, {errors.mean():.3f} over all bands")


if __name__ == "__main__":
    main()
