"""The generator as an ONNX graph, for any batch size and length."""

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
from dalsegno.recipes.vocoder import model
from dalsegno.recipes.vocoder.config import VocoderConfig
from dalsegno.recipes.vocoder.fourier import SOFTNESS, FourierGenerator
from dalsegno.recipes.vocoder.hifigan import HiFiGANGenerator
from dalsegno.recipes.vocoder.vocos import VocosGenerator


class _RealValuedFourierGenerator(nn.Module):
    """A Fourier or Vocos generator with its transforms as convolutions, since ONNX has no complex numbers.

    Spectra are `[batch, 2, bins, frames]`, the real part first.
    """

    analysis: Tensor
    synthesis: Tensor
    overlap: Tensor

    def __init__(self, generator: FourierGenerator | VocosGenerator) -> None:
        super().__init__()
        self.generator, self.mel = generator, generator.mel
        self.projections = generator.projections if isinstance(generator, FourierGenerator) else 0
        size, window = self.mel.n_fft, generator.window.double()
        forward = torch.view_as_real(torch.fft.rfft(torch.diag(window))).permute(2, 1, 0)
        bins = torch.eye(size // 2 + 1, dtype=torch.complex128)
        inverse = torch.fft.irfft(torch.stack([bins, 1j * bins]), size) * window
        for name, kernel in {"analysis": forward, "synthesis": inverse, "overlap": window.square()}.items():
            self.register_buffer(name, kernel.reshape(-1, 1, size).float())

    def forward(self, log_mel: Tensor) -> Tensor:
        hop, left = self.mel.hop_length, left_padding(self.mel)
        magnitude, phase = (part.transpose(1, 2)[:, None] for part in self.generator.predict_polar(log_mel))
        phasors, length = torch.cat([phase.cos(), phase.sin()], 1), log_mel.shape[-1] * hop

        def overlap_add(frames: Tensor, kernel: Tensor) -> Tensor:
            return functional.conv_transpose1d(frames, kernel, stride=hop)[..., left : left + length]

        weight = overlap_add(torch.ones_like(log_mel[:1, :1]), self.overlap).clamp_min(1e-3)
        positions = torch.arange(-left, length + self.mel.n_fft - hop - left).abs()
        period = torch.full_like(positions, 2 * length - 2)  # The exporter has no remainder by a symbolic number.
        reflected = torch.minimum(positions % period, period - positions % period)
        floor, previous = (SOFTNESS * magnitude).square() + 1e-20, None
        for _ in range(self.projections):
            wave = overlap_add((magnitude * phasors).flatten(1, 2), self.synthesis) / weight
            projected = functional.conv1d(wave.index_select(-1, reflected), self.analysis, stride=hop)
            projected = projected.view_as(phasors)
            ahead = projected if previous is None else projected + MOMENTUM * (projected - previous)
            phasors, previous = ahead * (ahead.square().sum(1, keepdim=True) + floor).rsqrt(), projected
        return (overlap_add((magnitude * phasors).flatten(1, 2), self.synthesis) / weight)[:, 0]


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
                generator if isinstance(generator, HiFiGANGenerator) else _RealValuedFourierGenerator(generator).eval(),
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
