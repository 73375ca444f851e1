"""The checkpoints of Piper's trainers, and the `G_*.pth` files of the original VITS with their `config.json`."""

import dataclasses
import re
import string
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic
import torch
from torch import Tensor

from dalsegno import Checkpoint
from dalsegno.errors import CheckpointError, ConfigError, format_list
from dalsegno.recipes import ImportedModel
from dalsegno.recipes.vits import espeak, open_piper
from dalsegno.recipes.vits.architecture import Architecture
from dalsegno.recipes.vits.metadata import build_metadata
from dalsegno.recipes.vits.networks.synthesizer import TRAINING_ONLY, Synthesizer
from dalsegno.recipes.vits.onnx_weights import infer_architecture
from dalsegno.recipes.vits.phonemes import BLANK, END, START
from dalsegno.recipes.vits.piper_config import PiperConfig, read_piper_config
from dalsegno.recipes.vits.speakers import change_speakers
from dalsegno.recipes.vits.weight_norm import fold_weight_norm

_MARKS = {"enc_p.emb.weight", "dec.conv_pre.weight"}
_LIGHTNING_FOLDERS = re.compile(r"checkpoints|version_\d+|lightning_logs")
# The rows of the embedding in the paper's LJ Speech and VCTK models.
_PAPER_SYMBOLS = (
    f'_;:,.!?¡¿—…"«»“” {string.ascii_uppercase}{string.ascii_lowercase}'
    "ɑɐɒæɓʙβɔɕçɗɖðʤəɘɚɛɜɝɞɟʄɡɠɢʛɦɧħɥʜɨɪʝɭɬɫɮʟɱɯɰŋɳɲɴøɵɸθœɶʘɹɺɾɻʀʁɽʂʃʈʧʉʊʋⱱʌɣɤʍχʎʏʑʐʒʔʡʕʢǀǁǂǃ"
    "ˈˌːˑʼʴʰʱʲʷˠˤ˞↓↑→↗↘'\u0329'ᵻ"
)
_ESPEAK_CLEANERS = {"english_cleaners2"}
_LOWER_CASE_CLEANERS = {"basic_cleaners", "transliteration_cleaners"}


class _DataSection(pydantic.BaseModel):
    sampling_rate: int
    add_blank: bool = True
    text_cleaners: list[str] = []


class _OriginalConfig(pydantic.BaseModel):
    """The keys of a VITS `config.json` that decide what the model says. Forks added `symbols` and `speakers`."""

    data: _DataSection
    model: dict[str, Any]
    symbols: list[str] = list(_PAPER_SYMBOLS)
    speakers: list[str] | dict[str, int] = []


def import_checkpoint(checkpoint: Checkpoint) -> ImportedModel | None:
    """The generator of either kind of checkpoint, or of what `open_source` gave."""
    if voice := open_piper.voice_in(checkpoint):
        return voice
    for name in ("state_dict", "generator", "model"):
        state = checkpoint.get(name)
        if not isinstance(state, Mapping):
            continue
        if all(f"model_g.{mark}" in state for mark in _MARKS):
            weights = {key.removeprefix("model_g."): each for key, each in state.items() if key.startswith("model_g.")}
            return _import_piper(checkpoint, weights)
        if state.keys() >= _MARKS:
            return _import_original(checkpoint, state)
    return None


def _import_piper(checkpoint: Checkpoint, state: Mapping[str, Tensor]) -> ImportedModel:
    path = checkpoint.path
    sizes, weights = _read_generator(path, state, checkpoint.config)
    if config_path := _find_piper_config(path):
        config = read_piper_config(config_path)
    else:
        warnings.warn(
            f"There is no config.json beside {path.name}, so it is taken to have Piper's usual phoneme ids, and to "
            "speak American English. If it does not, put its config.json there.",
            stacklevel=1,
        )
        id_map = {key: ids for key, ids in espeak.default_id_map().items() if max(ids) < sizes.symbols}
        audio = {"sample_rate": checkpoint.config.get("sample_rate", 22050)}
        config = PiperConfig.model_validate({"audio": audio, "phoneme_id_map": id_map})
    values = {"preset": "small", "model": dataclasses.asdict(sizes), **config.config_values()}
    metadata = config.metadata(sizes, path.name, f"the MODEL_CARD or the terms that came with {path.name}")
    return ImportedModel(values, weights, metadata)


def _find_piper_config(path: Path) -> Path | None:
    """Beside the checkpoint, as published, or above Lightning's folders, where Piper's older trainer keeps it."""
    for folder in path.absolute().parents:
        voices = list(folder.glob("*.onnx.json"))
        for candidate in [folder / f"{path.name}.json", folder / "config.json", *(voices if len(voices) == 1 else [])]:
            if candidate.is_file():
                return candidate
        if not _LIGHTNING_FOLDERS.fullmatch(folder.name):
            break
    return None


def _import_original(checkpoint: Checkpoint, state: Mapping[str, Tensor]) -> ImportedModel:
    path = checkpoint.path
    try:
        config = _OriginalConfig.model_validate(checkpoint.config)
    except pydantic.ValidationError as error:
        keys = format_list(".".join(map(str, each["loc"][:2])) for each in error.errors())
        cause = f"its config has no usable {keys}" if checkpoint.config else "there is no config.json beside it"
        raise CheckpointError(
            f"{path} is a VITS generator, but {cause}. Put the one that it was trained with there."
        ) from None
    sizes, weights = _read_generator(path, state, config.model)
    if len(config.symbols) != sizes.symbols:
        raise CheckpointError(
            f"{path} has {sizes.symbols} symbols, not {len(config.symbols)}. List them in its config.json, in the "
            'order of the text/symbols.py that it was trained with: "symbols": ["_", ",", ...]'
        )
    cleaners = set(config.data.text_cleaners)
    if foreign := sorted(cleaners - _ESPEAK_CLEANERS - _LOWER_CASE_CLEANERS):
        warnings.warn(
            f"{path.name} reads text with {format_list(foreign)}, which only its own project has. Give it text that "
            "has been through that already, in its own symbols.",
            stacklevel=1,
        )
    phonemes = {"type": "espeak" if cleaners & _ESPEAK_CLEANERS and not foreign else "text", "language": "en-us"}
    named = config.speakers
    names = {number: name for name, number in named.items()} if isinstance(named, dict) else dict(enumerate(named))
    metadata = build_metadata(
        _original_id_map(config, lower_case=bool(cleaners) and not foreign),
        speakers=[names.get(number, str(number) if sizes.speakers > 1 else "") for number in range(sizes.speakers)],
        sample_rate=config.data.sampling_rate,
        base={"name": path.name, "licence": f"the terms that came with {path.name}", "language": "en-us"},
    )
    values = {"preset": "small", "sample_rate": config.data.sampling_rate, "phonemes": phonemes}
    return ImportedModel(values | {"model": dataclasses.asdict(sizes)}, weights, metadata)


def _original_id_map(config: _OriginalConfig, *, lower_case: bool) -> dict[str, list[int]]:
    """A start and an end without ids turn Piper's way of framing a sentence into the paper's."""
    id_map = {symbol: [number] for number, symbol in enumerate(config.symbols)}
    if lower_case:  # The capitals' rows were never trained, and so become free for further phonemes.
        id_map |= {each.upper(): ids for each, ids in id_map.items() if len(each.upper()) == 1 and each.islower()}
    return id_map | {BLANK: [0] if config.data.add_blank else [], START: [], END: []}


def _read_generator(
    path: Path, state: Mapping[str, Tensor], settings: Mapping[str, Any]
) -> tuple[Architecture, dict[str, Tensor]]:
    """The sizes and the plain weights. `settings` gives the strides and dilations, which the weights do not show."""
    try:
        weights = fold_weight_norm({name: tensor.float() for name, tensor in state.items()})
        sizes = infer_architecture(weights)
        if "emb_g.weight" not in weights:  # A config may ask for conditioning layers, and for no speakers to use them.
            weights = {name: tensor for name, tensor in weights.items() if not re.search(r"\.cond(_layer)?\.", name)}
        elif sizes.speakers == 1:
            weights = change_speakers(weights, [""], [""], sizes)
        rates = settings.get("upsample_rates", sizes.upsample_rates)
        dilations = settings.get("resblock_dilation_sizes", sizes.resblock_dilations)
        branches = 3 if sizes.resblock == 1 else 2  # The published blocks ignore any further dilations.
        sizes = dataclasses.replace(
            sizes,
            upsample_rates=_to_numbers(rates),
            resblock_dilations=tuple(each[:branches] for each in _to_rows(dilations)),
        )
    except KeyError as error:
        raise _variant_error(path, f"it has no {error.args[0]}") from error
    except (ConfigError, ValueError) as error:
        raise CheckpointError(f"{path} does not fit its config. {error} Use the one it was trained with.") from error
    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in Synthesizer(sizes).state_dict().items()}
    wrong = [name for name, tensor in weights.items() if tensor.shape != shapes.get(name)]
    wrong += [name for name in shapes if name not in weights and not name.startswith(TRAINING_ONLY)]
    if wrong:
        raise _variant_error(path, f"it differs in {format_list(wrong, limit=4)}")
    return sizes, weights


def _to_numbers(value: Any) -> tuple[int, ...]:
    """The numbers in a list, or in the text of one, as Piper's command line may have stored it."""
    return tuple(map(int, re.findall(r"\d+", str(value))))


def _to_rows(value: Any) -> list[tuple[int, ...]]:
    return [_to_numbers(row) for row in re.findall(r"[(\[][\d, ]+[)\]]", str(value))]


def _variant_error(path: Path, cause: str) -> CheckpointError:
    return CheckpointError(
        f"{path} is a variant of VITS that the vits recipe lacks, such as VITS 2: {cause}. "
        "Open its weights with dalsegno.load, or export them as .pt."
    )
