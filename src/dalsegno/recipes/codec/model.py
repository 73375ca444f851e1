"""The networks that a config names, and running them over any length."""

import dataclasses
import hashlib
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.recipes.codec.config import (
    CodecConfig,
    DACNetworkConfig,
    SourceFilterNetworkConfig,
    SpectralNetworkConfig,
)
from dalsegno.recipes.codec.dac import DACDecoder, DACEncoder
from dalsegno.recipes.codec.dac_quantizer import FactorizedQuantizer
from dalsegno.recipes.codec.quantizer import ResidualQuantizer, SubspaceQuantizer
from dalsegno.recipes.codec.source_filter import SourceFilterDecoder, SourceFilterEncoder
from dalsegno.recipes.codec.spectral import SpectralDecoder, SpectralEncoder
from dalsegno.recipes.codec.waveform import WaveformDecoder, WaveformEncoder
from dalsegno.recipes.common import streams
from dalsegno.recipes.common.source_filter import SourceFilter

_CHUNK = 1024  # Frames.
_SHORT_CHUNK = 256  # DAC has some hundred channels at the sample rate, and the source-filter network long frames.


class CodecAutoencoder(nn.Module):
    """An encoder, a quantiser and a decoder, with fresh weights.

    `encode_blocks` and `decode_blocks` take and give blocks on the CPU. Each chunk of frames has all the context that
    its network can see, so there are no seams.
    """

    encoder: SourceFilterEncoder | SpectralEncoder | WaveformEncoder | DACEncoder
    decoder: SourceFilterDecoder | SpectralDecoder | WaveformDecoder | DACDecoder
    quantizer: ResidualQuantizer | FactorizedQuantizer

    def __init__(self, config: CodecConfig) -> None:
        super().__init__()
        network, dim = config.network, config.quantizer.dim
        self.sample_rate, self.hop_length = config.sample_rate, config.samples_per_token
        self._chunk = _SHORT_CHUNK if isinstance(network, DACNetworkConfig | SourceFilterNetworkConfig) else _CHUNK
        if isinstance(network, DACNetworkConfig):
            latent_dim, strides = network.latent_dim, network.strides
            self.encoder = DACEncoder(dim=latent_dim, channels=network.channels, strides=strides)
            self.decoder = DACDecoder(dim=latent_dim, channels=network.decoder_channels, strides=strides)
            sizes = config.quantizer.model_dump(include={"codebooks", "size", "dim"})
            self.quantizer = FactorizedQuantizer(latent_dim=latent_dim, **sizes)
            return
        if isinstance(network, SourceFilterNetworkConfig):
            mel = dataclasses.replace(config.mel, n_mels=network.n_mels)
            synthesizer = SourceFilter(mel, projections=network.projections, low_projections=0)
            self.encoder = SourceFilterEncoder(synthesizer, network.stack)
            shape = network.model_dump(include={"channels", "hidden", "layers", "emphasis"})
            self.decoder = SourceFilterDecoder(self.encoder, **shape)
            sizes = config.quantizer.model_dump(include={"codebooks", "size", "decay"})
            self.quantizer = SubspaceQuantizer(dim=self.encoder.dim, directions=dim, **sizes)
            return
        if isinstance(network, SpectralNetworkConfig):
            shape = network.model_dump(include={"channels", "hidden", "layers"})
            self.encoder = SpectralEncoder(config.mel, dim=dim, **shape)
            self.decoder = SpectralDecoder(config.mel, dim=dim, projections=network.projections, **shape)
        else:
            self.encoder = WaveformEncoder(dim=dim, channels=network.channels, strides=network.strides)
            self.decoder = WaveformDecoder(dim=dim, channels=network.channels, strides=network.strides)
        self.quantizer = ResidualQuantizer(**config.quantizer.model_dump(exclude={"dropout"}))

    @torch.no_grad()
    def encode_blocks(self, wave: Iterable[Tensor], sample_rate: int, codebooks: int) -> Iterator[Tensor]:
        """Blocks `[codebooks, frames]` that cover the whole wave, also its last, incomplete hop."""
        hop, weight = self.hop_length, next(self.parameters())
        wave = streams.resample(wave, sample_rate, self.sample_rate, multiple=hop)
        for window, before in streams.windows(wave, self._chunk * hop, self.encoder.context * hop):
            latents = self.encoder(window[None].to(weight))[0, before // hop :][: self._chunk]
            yield self.quantizer.encode(latents, codebooks).cpu()

    def decode_blocks(self, tokens: Iterable[Tensor], sample_rate: int, samples: int) -> Iterator[Tensor]:
        """The first `samples` of what the tokens stand for, at `sample_rate`."""
        return streams.truncate(streams.resample(self._decode_windows(tokens), self.sample_rate, sample_rate), samples)

    def fingerprint(self) -> bytes:
        """Eight bytes that stand for all that gives a token its meaning."""
        digest = hashlib.blake2b(f"{self.sample_rate} {self.hop_length}".encode(), digest_size=8)
        if isinstance(self.quantizer, ResidualQuantizer):
            codes = [self.quantizer.codes]
        else:
            codes = [weight for name, weight in sorted(self.quantizer.state_dict().items()) if ".in_proj." not in name]
        for tensor in (*codes, *(weight for _, weight in sorted(self.decoder.state_dict().items()))):
            digest.update(tensor.cpu().numpy().astype("<f4").tobytes())
        return digest.digest()

    @torch.no_grad()
    def _decode_windows(self, tokens: Iterable[Tensor]) -> Iterator[Tensor]:
        hop, device = self.hop_length, next(self.parameters()).device
        for window, before in streams.windows(tokens, self._chunk, self.decoder.context):
            wave = self.decoder(self.quantizer.decode(window.to(device, torch.int64))[None])[0]
            wave = functional.pad(wave, (0, window.shape[1] * hop - len(wave)))  # DAC's may end a little early.
            yield wave[before * hop :][: self._chunk * hop].float().cpu()
