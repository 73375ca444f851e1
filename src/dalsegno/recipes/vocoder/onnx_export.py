"""The generator as an ONNX graph, for any batch size and length."""

import copy
import dataclasses
import json
import logging
import math
import warnings
from collections.abc import Callable, Mapping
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
        padded = wave[:, None].index_select(-1, self._padded_positions(wave.shape[-1]))
        return torch.unflatten(self._analyze(padded), 2, (self.bins, 2))

    def inverse(self, spectra: Tensor) -> Tensor:
        wave = self._overlap_add(spectra) / self._overlap_weight(spectra)
        return wave[:, 0, self.left : self.left + spectra.shape[1] * self.hop_length]

    def projection(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        """All rounds share what depends only on the length, which keeps the graph small and its export quick."""
        weight, positions = (
            self._overlap_weight(like),
            self.left + self._padded_positions(like.shape[1] * self.hop_length),
        )
        return lambda spectra: self._analyze((self._overlap_add(spectra) / weight).index_select(-1, positions)).view_as(
            like
        )

    def scale(self, spectra: Tensor, gains: Tensor) -> Tensor:
        return spectra * gains[..., None]

    def _padded_positions(self, length: int) -> Tensor:
        positions = torch.arange(-self.left, length + len(self.window) - self.hop_length - self.left).abs()
        period = torch.full_like(positions, 2 * length - 2)  # The exporter has no remainder by a symbolic number.
        return torch.minimum(positions % period, period - positions % period)

    def _analyze(self, padded: Tensor) -> Tensor:
        return functional.conv1d(padded, self.analysis, stride=self.hop_length).transpose(1, 2)

    def _overlap_add(self, spectra: Tensor) -> Tensor:
        return functional.conv_transpose1d(spectra.flatten(2).transpose(1, 2), self.synthesis, stride=self.hop_length)

    def _overlap_weight(self, spectra: Tensor) -> Tensor:
        frames = torch.ones_like(spectra[:1, None, :, 0, 0])
        return functional.conv_transpose1d(frames, self.overlap, stride=self.hop_length).clamp_min(1e-3)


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
        project = self.transform.projection(phasors)
        for _ in range(self.projections):
            projected = project(magnitude * phasors)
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
