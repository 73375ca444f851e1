"""What stays in float32 under autocast, and what stays on the CPU."""

from types import SimpleNamespace

import pytest
import torch
from recipe_steps import build_config

import dalsegno as ds
from dalsegno.data import recognition
from dalsegno.recipes.codec.model import CodecAutoencoder
from dalsegno.recipes.motion.flow import ActNorm
from dalsegno.recipes.vits.networks.decoder import Decoder
from dalsegno.recipes.vits.networks.discriminators import VitsDiscriminators
from dalsegno.recipes.vocoder.model import build_generator

WAVE = torch.sin(torch.arange(640) / 7)[None] / 3


def waveform_layer_dtypes(module, *inputs):
    """The dtypes of the results of the convolutions that read one channel, or that end a generator with one."""
    dtypes = []
    for layer in module.modules():
        if getattr(layer, "in_channels", 0) == 1 or getattr(layer, "out_channels", 0) == 1:
            layer.register_forward_hook(lambda layer, _, out: dtypes.append((layer.in_channels, out.dtype)))
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        module(*inputs)
    return dtypes


@pytest.mark.parametrize(
    "build",
    [
        lambda: ds.nn.MultiPeriodDiscriminator([2], [4, 8]),
        lambda: ds.nn.MultiScaleDiscriminator(2, 16),
        lambda: VitsDiscriminators([2], 128),
    ],
)
def test_discriminators_read_the_unrounded_wave(build):
    dtypes = waveform_layer_dtypes(build(), WAVE)
    assert {dtype for channels, dtype in dtypes if channels == 1} == {torch.float32}
    assert {dtype for channels, dtype in dtypes if channels > 1} == {torch.bfloat16}


@pytest.mark.parametrize("network", ["vocoder hifigan", "vits full", "codec waveform", "codec dac"])
def test_generators_read_and_write_unrounded_waves(network, tmp_path):
    config = build_config(network, tmp_path, [])
    if config.recipe == "vocoder":
        dtypes = waveform_layer_dtypes(build_generator(config), torch.randn(1, 80, 2))
    elif config.recipe == "vits":
        dtypes = waveform_layer_dtypes(Decoder(config.model), torch.randn(1, 16, 2))
    else:
        codec = CodecAutoencoder(config)
        dtypes = waveform_layer_dtypes(torch.nn.Sequential(codec.encoder, codec.decoder), WAVE)
    assert dtypes[-1][1] == torch.float32
    assert all(dtype == torch.float32 for channels, dtype in dtypes if channels == 1)


def test_a_discriminator_works_with_half_precision_weights_and_on_the_meta_device():
    discriminator = ds.nn.MultiPeriodDiscriminator([2], [4, 8])
    with torch.autocast("cpu", torch.bfloat16):
        scores = discriminator.bfloat16()(WAVE)[0][-1]
    assert scores.dtype == torch.bfloat16
    assert discriminator.float().to("meta")(WAVE.to("meta"))[0][-1].shape == scores.shape


def test_loading_a_fresh_state_lets_the_next_batch_initialize_again():
    norm = ActNorm(2)
    norm(torch.randn(4, 3, 2))
    norm.load_state_dict(ActNorm(2).state_dict())
    assert norm(5 + torch.randn(4, 3, 2))[0].mean().abs() < 1e-5


@pytest.mark.parametrize(("asked", "used"), [("cpu", "cpu"), (None, "cuda")])
def test_a_recognizer_takes_the_gpu_only_if_no_device_is_named(monkeypatch, asked, used):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    model = SimpleNamespace(float=lambda: SimpleNamespace(to=str))
    assert recognition.load_weights(SimpleNamespace(from_pretrained=lambda *_, **__: model), "name", asked) == used
