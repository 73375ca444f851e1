"""What is sung or said, apart from who by: features at 50 frames a second from a wave at 16 kHz."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.fft
import torch
import xxhash
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import parametrize

from dalsegno.audio import Mel, MelTransform
from dalsegno.errors import ConfigError, missing_extra_message

RATE, HOP = 16000, 320
BUILT_IN = "cepstra"
_MODEL_TYPES = ("data2vec-audio", "hubert", "unispeech", "unispeech-sat", "wav2vec2", "wav2vec2-conformer", "wavlm")
_CONTENTVEC = "HubertModelWithFinalProj"  # As its config names its class.
_CHUNK, _OVERLAP = 500, 100  # Frames. Attention costs the square of the length, and is trained on sentences.


class CepstralEncoder:
    """A content encoder without a model: mel cepstra, less the recording's mean. It keeps much of a voice."""

    width, identity = 16, BUILT_IN

    def __call__(self, wave: Tensor) -> Tensor:
        mel = Mel(sample_rate=RATE, n_fft=640, win_length=640, hop_length=HOP, n_mels=32, padding="center")
        log_mel = MelTransform(mel)(wave / wave.std(correction=0).clamp_min(1e-6)).T.clamp_min(-6).numpy()
        cepstra = scipy.fft.dct(log_mel, norm="ortho")[:, 1 : self.width + 1]
        weights = np.exp(log_mel).sum(1)  # So that pauses do not count.
        cepstra -= weights @ cepstra / weights.sum()
        return torch.from_numpy(cepstra * np.sqrt(np.arange(1, self.width + 1)) / 4).half()


class PretrainedEncoder:
    """A content encoder from one layer of wav2vec 2.0, HuBERT or WavLM, by its Hugging Face name or its folder.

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
        if config.model_type not in _MODEL_TYPES or np.prod(config.conv_stride) != HOP:
            raise ConfigError(
                f"'{name}' is a {config.model_type} model. Set content.encoder to one that takes a wave and gives "
                f"{RATE // HOP} frames a second: {', '.join(_MODEL_TYPES)}."
            )
        depth = config.num_hidden_layers
        # Early layers hold the speaker, and the last ones turn to the model's own task. ContentVec's task is ours.
        self._layer = layer or (depth if config.architectures == [_CONTENTVEC] else max(3 * depth // 5, 1))
        if self._layer > depth:
            raise ConfigError(f"content.layer is {layer}, but '{name}' has {depth} layers. Choose from 1 to {depth}.")
        with _loading_errors(name), torch.random.fork_rng([]):
            # One more than is needed, since some models normalise their last layer.
            config.num_hidden_layers = min(self._layer + 1, depth)
            model, report = transformers.AutoModel.from_pretrained(
                name, config=config, trust_remote_code=False, weights_only=True, output_loading_info=True
            )
        if missing := sorted(set(report["missing_keys"]) - {"masked_spec_embed"}):
            raise ConfigError(f"'{name}' lacks {len(missing)} of its weights, such as {missing[0]}. Fetch it again.")
        self.width: int = config.hidden_size
        self.identity = f"{_digest_weights(model.float())}:{self._layer}"
        for module in list(filter(parametrize.is_parametrized, model.modules())):
            parametrize.remove_parametrizations(module, "weight")  # Or its norm is taken anew for every clip.
        self._model, self._device = model.eval().to(device), device
        strides = np.cumprod([1, *config.conv_stride[:-1]])
        self._receptive_field = int(1 + strides @ (np.array(config.conv_kernel) - 1))

    @torch.no_grad()
    def __call__(self, wave: Tensor) -> Tensor:
        """Long waves go in chunks that overlap, and each fades into the next."""
        count = len(wave) // HOP + 1
        wave = (wave - wave.mean()) / wave.std(correction=0).clamp_min(1e-6)
        wave = functional.pad(wave, (self._receptive_field // 2, self._receptive_field))
        result, fade = torch.zeros(count, self.width, dtype=torch.half), torch.linspace(0, 1, _OVERLAP)[:, None]
        for start in range(0, max(count - _OVERLAP, 1), _CHUNK - _OVERLAP):
            end = min(start + _CHUNK, count)
            chunk = wave[None, start * HOP : (end - 1) * HOP + self._receptive_field].to(self._device)
            states = self._model(chunk, output_hidden_states=True).hidden_states[self._layer][0].cpu()
            states = functional.layer_norm(states, [self.width])
            if start:
                states[:_OVERLAP] = result[start : start + _OVERLAP].float().lerp(states[:_OVERLAP], fade)
            result[start:end] = states
        return result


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
