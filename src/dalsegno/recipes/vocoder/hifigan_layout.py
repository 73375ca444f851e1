"""Checkpoints in the layout of the published HiFi-GAN: `g_*`, `do_*` and their `config.json`."""

from dalsegno import Checkpoint
from dalsegno.errors import CheckpointError, format_list
from dalsegno.recipes import ImportedModel

_MEL = {
    "sample_rate": "sampling_rate",
    "n_fft": "n_fft",
    "hop_length": "hop_size",
    "win_length": "win_size",
    "n_mels": "num_mels",
    "f_min": "fmin",
    "f_max": "fmax",
}
_GENERATOR = {
    "channels": "upsample_initial_channel",
    "upsample_rates": "upsample_rates",
    "upsample_kernel_sizes": "upsample_kernel_sizes",
    "resblock_kernel_sizes": "resblock_kernel_sizes",
    "resblock_dilations": "resblock_dilation_sizes",
}


def import_checkpoint(checkpoint: Checkpoint) -> ImportedModel | None:
    """The weights alone do not tell the mel definition or the dilations, so the config must be there."""
    weights, config = checkpoint.get("generator", checkpoint.get("model")), checkpoint.config
    if not isinstance(weights, dict) or not {"conv_pre.bias", "ups.0.bias", "conv_post.bias"} <= weights.keys():
        return None
    if extra := {key.partition(".")[0] for key in weights} - {"conv_pre", "ups", "resblocks", "conv_post"}:
        raise CheckpointError(
            f"{checkpoint.path} is a variant of HiFi-GAN with {format_list(sorted(extra))}, such as NSF-HiFiGAN, which "
            "the vocoder recipe lacks. Open its weights with dalsegno.load, or export them as .pt."
        )
    if missing := [key for key in (*_MEL.values(), *_GENERATOR.values(), "resblock") if key not in config]:
        cause = f"its config lacks {format_list(missing)}" if config else "there is no config.json beside it"
        raise CheckpointError(
            f"{checkpoint.path} is a HiFi-GAN generator, but {cause}. Put the one that it was trained with there."
        )
    paired = str(config["resblock"]) == "1"
    generator = {ours: config[theirs] for ours, theirs in _GENERATOR.items()} | {"resblock": 1 if paired else 2}
    if not paired:
        generator["name"] = "hifigan-v3"
    else:
        generator["name"] = "hifigan-v2" if generator["channels"] == 128 else "hifigan-v1"
    values = {"mel": {ours: config[theirs] for ours, theirs in _MEL.items()}, "generator": generator}
    return ImportedModel(
        values | {"preset": "base", "segment": config.get("segment_size", 32 * config["hop_size"])}, weights, {}
    )
