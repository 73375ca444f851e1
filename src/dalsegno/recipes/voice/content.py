"""What is sung or said, apart from who by: features at 50 frames a second from a wave at 16 kHz."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.fft
import torch
import xxhash
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from dalsegno.audio import Mel, MelTransform, decoding
from dalsegno.errors import ConfigError, missing_extra_message
from dalsegno.recipes.voice import mels
from dalsegno.recipes.voice.spool import SpooledWave
from dalsegno.recipes.voice.whisper import WhisperLayers

RATE, HOP = 16000, 320
BUILT_IN = "cepstra"
_MODEL_TYPES = ("data2vec-audio", "hubert", "unispeech", "unispeech-sat", "wav2vec2", "wav2vec2-conformer", "wavlm")
_CONTENTVEC = "HubertModelWithFinalProj"  # As its config names its class.
_CHUNK, _OVERLAP = 500, 100  # Frames. Attention costs the square of the length, and is trained on sentences.


class CepstralEncoder:
    """A content encoder without a model: mel cepstra, less the recording's mean. It keeps much of a voice."""

    width, identity = 16, BUILT_IN

    def __call__(self, wave: Tensor) -> Tensor:
        return torch.cat(list(self.stream(SpooledWave([wave.numpy()], RATE))))

    def stream(self, wave: SpooledWave) -> Iterator[Tensor]:
        """The content in blocks `[frames, width]`."""
        total, weight = np.zeros(self.width), 0.0
        for cepstra, weights in self._weighted_cepstra(wave):
            total, weight = total + weights @ cepstra, weight + weights.sum()
        for cepstra, _ in self._weighted_cepstra(wave):
            yield torch.from_numpy((cepstra - total / weight) * np.sqrt(np.arange(1, self.width + 1)) / 4).half()

    def _weighted_cepstra(self, wave: SpooledWave) -> Iterator[tuple[decoding.Samples, decoding.Samples]]:
        """Each frame weighs as much as it is loud, so that pauses do not count."""
        mel = Mel(sample_rate=RATE, n_fft=640, win_length=640, hop_length=HOP, n_mels=32, padding="center")
        blocks = (torch.from_numpy(block / max(wave.std, 1e-6)) for block in wave)
        for block in mels.stream_mel(MelTransform(mel), blocks, wave.length // HOP + 1):
            log_mel = block.T.clamp_min(-6).numpy()
            yield scipy.fft.dct(log_mel, norm="ortho")[:, 1 : self.width + 1], np.exp(log_mel).sum(1)


class _Wav2Vec2Layers(nn.Module):
    """wav2vec 2.0, or one of its kin, from a wave to one layer's `[frames, width]`."""

    def __init__(self, model: Any, layer: int) -> None:
        super().__init__()
        for module in list(filter(parametrize.is_parametrized, model.modules())):
            parametrize.remove_parametrizations(module, "weight")  # Or its norm is taken anew for every clip.
        self.model, self.layer = model, layer
        strides = np.cumprod([1, *model.config.conv_stride[:-1]])
        self.receptive_field = int(1 + strides @ (np.array(model.config.conv_kernel) - 1))

    def forward(self, wave: Tensor) -> Tensor:
        states: Tensor = self.model(wave[None], output_hidden_states=True).hidden_states[self.layer][0]
        return states


class PretrainedEncoder:
    """A content encoder from one layer of Whisper, wav2vec 2.0, HuBERT or WavLM, by its Hugging Face name or folder.

    Attributes:
        identity: A digest of the weights in use, which is the same wherever they are loaded from.
    """

    def __init__(self, name: str, layer: int | None, device: torch.device) -> None:
        try:
            import transformers
        except ImportError:
            raise ConfigError(
                f"The content encoder '{name}' {missing_extra_message('voice')}\n"
                f"To train without it, set content.encoder={BUILT_IN}."
            ) from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        with _loading_errors(name):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        is_whisper = config.model_type == "whisper"
        if not is_whisper and (config.model_type not in _MODEL_TYPES or np.prod(config.conv_stride) != HOP):
            raise ConfigError(
                f"'{name}' is a {config.model_type} model. Set content.encoder to one that takes a wave and gives "
                f"{RATE // HOP} frames a second: {', '.join(_MODEL_TYPES)}, whisper."
            )
        depth = config.num_hidden_layers
        # Early layers hold the speaker, and the last ones turn to the model's own task. ContentVec's task is ours.
        self._layer = layer or (depth if config.architectures == [_CONTENTVEC] else max(3 * depth // 5, 1))
        if self._layer > depth:
            raise ConfigError(f"content.layer is {layer}, but '{name}' has {depth} layers. Choose from 1 to {depth}.")
        with _loading_errors(name), torch.random.fork_rng([]):
            if is_whisper:
                config.encoder_layers, config.decoder_layers = self._layer, 0
            else:  # One more than is needed, since some models normalise their last layer.
                config.num_hidden_layers = min(self._layer + 1, depth)
            model, report = transformers.AutoModel.from_pretrained(
                name, config=config, trust_remote_code=False, weights_only=True, output_loading_info=True
            )
        if missing := sorted(set(report["missing_keys"]) - {"masked_spec_embed"}):
            raise ConfigError(f"'{name}' lacks {len(missing)} of its weights, such as {missing[0]}. Fetch it again.")
        self.width: int = config.hidden_size
        model = (model.encoder if is_whisper else model).float()
        self.identity = f"{_digest_weights(model)}:{self._layer}"
        self._layers = WhisperLayers(model) if is_whisper else _Wav2Vec2Layers(model, self._layer)
        self._layers.eval().to(device)
        self._device = device

    def __call__(self, wave: Tensor) -> Tensor:
        return torch.cat(list(self.stream(SpooledWave([wave.numpy()], RATE))))

    @torch.no_grad()
    def stream(self, wave: SpooledWave) -> Iterator[Tensor]:
        """The content in blocks `[frames, width]`. The model hears chunks that overlap and fade into each other."""
        count, field = wave.length // HOP + 1, self._layers.receptive_field
        normalized = ((block - wave.mean) / max(wave.std, 1e-6) for block in wave)
        padded = itertools.chain([np.zeros(field // 2, np.float32)], normalized, [np.zeros(field, np.float32)])
        starts = range(0, max(count - _OVERLAP, 1), _CHUNK - _OVERLAP)
        spans = ((start * HOP, (min(start + _CHUNK, count) - 1) * HOP + field) for start in starts)
        tail, fade = torch.zeros(0, self.width, dtype=torch.half), torch.linspace(0, 1, _OVERLAP)[:, None]
        for chunk in decoding.split_stream(padded, spans):
            states = functional.layer_norm(self._layers(torch.from_numpy(chunk).to(self._device)).cpu(), [self.width])
            if len(tail):
                states[:_OVERLAP] = tail.float().lerp(states[:_OVERLAP], fade)
            yield states[: _CHUNK - _OVERLAP].half()
            tail = states[_CHUNK - _OVERLAP :].half()
        yield tail


ContentEncoder = CepstralEncoder | PretrainedEncoder


@functools.lru_cache(maxsize=1)
def load_encoder(name: str, layer: int | None, device: torch.device) -> ContentEncoder:
    """The encoder, loaded once for the dry run and the run."""
    return CepstralEncoder() if name == BUILT_IN else PretrainedEncoder(name, layer, device)


@contextlib.contextmanager
def _loading_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub, the file readers and transformers each have kinds of their own.
        reason = str(error).strip().partition("\n")[0]
        raise ConfigError(
            f"The content encoder '{name}' cannot be loaded: {reason}\nTo train, set content.encoder to a model's "
            f"folder, to a Hugging Face name such as facebook/wav2vec2-base-960h, or to {BUILT_IN}, which needs no "
            "download. To use a trained voice, say with --encoder where its encoder is now."
        ) from error


def _digest_weights(model: Any) -> str:
    state = xxhash.xxh3_64()
    for name, weight in model.named_parameters():
        if name != "masked_spec_embed":  # Only pre-training uses it, and it is random where a file lacks it.
            state.update(weight.detach().contiguous().numpy().data)
    return state.hexdigest()
