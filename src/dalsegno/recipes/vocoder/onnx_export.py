"""The generator as an ONNX graph, for any batch size and length."""

import copy
import dataclasses
import json
import logging
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from dalsegno import audio, warm_start
from dalsegno.audio.mel import left_padding
from dalsegno.audio.mel_inverse import MOMENTUM
from dalsegno.errors import Error, missing_extra_message
from dalsegno.recipes.common.source_filter import FrameTransform
from dalsegno.recipes.vocoder import model
from dalsegno.recipes.vocoder.config import VocoderConfig
from dalsegno.recipes.vocoder.fourier import SOFTNESS, FourierGenerator
from dalsegno.recipes.vocoder.vocos import VocosGenerator


class _ConvolutionalTransform(FrameTransform):
    """The same transform as convolutions, since ONNX has no complex numbers."""

    analysis: Tensor
    synthesis: Tensor
    overlap: Tensor

    def __init__(self, window: Tensor, hop_length: int, left: int) -> None:
        super().__init__(window, hop_length, left)
        size, window = len(window), window.double()
        forward = torch.view_as_real(torch.fft.rfft(torch.diag(window))).permute(1, 2, 0)
        bins = torch.eye(size // 2 + 1, dtype=torch.complex128)
        inverse = torch.fft.irfft(torch.stack([bins, 1j * bins], 1), size) * window
        for name, kernel in {"analysis": forward, "synthesis": inverse, "overlap": window.square()}.items():
            self.register_buffer(name, kernel.reshape(-1, 1, size).float())

    def forward(self, wave: Tensor) -> Tensor:
        length = wave.shape[-1]
        positions = torch.arange(-self.left, length + len(self.window) - self.hop_length - self.left).abs()
        period = torch.full_like(positions, 2 * length - 2)  # The exporter has no remainder by a symbolic number.
        padded = wave.index_select(-1, torch.minimum(positions % period, period - positions % period))
        spectra = functional.conv1d(padded[:, None], self.analysis, stride=self.hop_length)
        return spectra.transpose(1, 2).unflatten(2, (self.bins, 2))

    def inverse(self, spectra: Tensor) -> Tensor:
        frames = spectra.flatten(2).transpose(1, 2)
        kept = slice(self.left, self.left + frames.shape[-1] * self.hop_length)
        wave = functional.conv_transpose1d(frames, self.synthesis, stride=self.hop_length)
        weight = functional.conv_transpose1d(torch.ones_like(frames[:1, :1]), self.overlap, stride=self.hop_length)
        return (wave / weight.clamp_min(1e-3))[:, 0, kept]

    def scale(self, spectra: Tensor, gains: Tensor) -> Tensor:
        return spectra * gains[..., None]


class _RealValuedFourierGenerator(nn.Module):
    """A Fourier or Vocos generator without complex numbers."""

    def __init__(self, generator: FourierGenerator | VocosGenerator) -> None:
        super().__init__()
        self.generator, mel = generator, generator.mel
        self.projections = generator.projections if isinstance(generator, FourierGenerator) else 0
        self.transform = _ConvolutionalTransform(generator.window, mel.hop_length, left_padding(mel))

    def forward(self, log_mel: Tensor) -> Tensor:
        magnitude, phase = (part[..., None] for part in self.generator.predict_polar(log_mel))
        phasors = torch.cat([phase.cos(), phase.sin()], -1)
        floor, previous = (SOFTNESS * magnitude).square() + 1e-20, None
        for _ in range(self.projections):
            projected = self.transform(self.transform.inverse(magnitude * phasors))
            ahead = projected if previous is None else projected + MOMENTUM * (projected - previous)
            phasors, previous = ahead * (ahead.square().sum(-1, keepdim=True) + floor).rsqrt(), projected
        return self.transform.inverse(magnitude * phasors)


def _without_complex_numbers(generator: model.Generator) -> nn.Module:
    if isinstance(generator, FourierGenerator | VocosGenerator):
        return _RealValuedFourierGenerator(generator)
    generator = copy.deepcopy(generator)
    for name, part in list(generator.named_modules()):
        if isinstance(part, FrameTransform):
            generator.set_submodule(name, _ConvolutionalTransform(part.window, part.hop_length, part.left))
    return generator


@torch.no_grad()
def export_onnx(config: VocoderConfig, weights: Mapping[str, Any], metadata: Mapping[str, Any], path: Path) -> str:
    """Write the graph from `mel` to `wave`, run it, and say how far it is from PyTorch."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise Error(f"Exporting to ONNX {missing_extra_message('onnx')}") from error
    generator = model.build_generator(config).eval()
    warm_start(generator, weights)
    for part in list(generator.modules()):
        if parametrize.is_parametrized(part):
            parametrize.remove_parametrizations(part, "weight")
    times = torch.arange(100 * config.mel.hop_length) / config.mel.sample_rate
    buzz = sum(
        torch.sin(2 * math.pi * harmonic * (140 + 30 * times) * times) / harmonic**2 for harmonic in range(1, 20)
    )
    trial = audio.MelTransform(config.mel)(0.3 * torch.as_tensor(buzz))[None]

    free, logger = torch.export.Dim.DYNAMIC, logging.getLogger("torch.onnx")
    level = logger.level
    try:
        logger.setLevel(logging.ERROR)  # It lists the operators of packages that are not installed.
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                _without_complex_numbers(generator).eval(),
                (trial[..., :40].repeat(2, 1, 1),),
                input_names=["mel"],
                output_names=["wave"],
                dynamic_shapes=({0: free, 2: free},),
                dynamo=True,
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    graph = program.model_proto
    graph.metadata_props.add(key="mel", value=json.dumps(dataclasses.asdict(config.mel)))
    for node in graph.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    data = graph.SerializeToString()
    path.write_bytes(data)
    (wave,) = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"]).run(None, {"mel": trial.numpy()})
    difference = (torch.from_numpy(wave) - generator(trial)).abs().max().item()
    return f"On a trial tone, ONNX Runtime differs from PyTorch by at most {difference:.1e}."
