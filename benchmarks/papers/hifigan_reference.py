"""Running the first step of HiFi-GAN's own `train.py` on the CPU, with today's PyTorch and librosa."""

import contextlib
import importlib
import io
import json
import sys
import tempfile
import types
from unittest import mock

import librosa
import torch
from comparison import Step, gradients_of, states_of, weights_of
from torch.optim.optimizer import register_optimizer_step_post_hook

MODULES = ("generator", "mpd", "msd")


class StepTaken(Exception):
    """Leaves the training loop, with the step."""


def reference_step(config_file, wavs, seed):
    """The step on a batch with a crop of each of these 16-bit WAV files. The checkout must be on the path."""
    script, data = importlib.import_module("train"), importlib.import_module("meldataset")
    settings = script.AttrDict(json.loads(config_file.read_text()) | {"batch_size": len(wavs), "num_workers": 0})
    stft, before, gradients = torch.stft, {}, {}

    def loop_variables():
        frame = sys._getframe()
        while frame.f_code is not script.train.__code__:
            frame = frame.f_back
        return frame.f_locals

    def load_batches(dataset, batch_size, **options):
        variables = loop_variables()
        before.update(states_of({name: variables[name] for name in MODULES}))
        data.random.seed(seed)
        yield from torch.utils.data.DataLoader(dataset, batch_size)

    def record_update(optimizer, *arguments):
        variables = loop_variables()
        if optimizer is variables["optim_d"]:  # The generator's backward pass will add to these.
            gradients.update(gradients_of({name: variables[name] for name in ("mpd", "msd")}))
            return
        gradients.update(gradients_of({"generator": variables["generator"]}))
        losses = {
            "discriminator": variables["loss_disc_all"].item(),
            "mel": variables["loss_mel"].item(),
            "adversarial": (variables["loss_gen_f"] + variables["loss_gen_s"]).item(),
            "feature": (variables["loss_fm_f"] + variables["loss_fm_s"]).item(),
        }
        after = weights_of({name: variables[name] for name in MODULES})
        raise StepTaken(Step(variables["y"][:, 0], losses, before, gradients, after))

    def old_stft(*arguments, **options):
        return torch.view_as_real(stft(*arguments, **options, return_complex=True))

    def old_filters(sr, n_fft, n_mels, fmin, fmax):
        return librosa.filters.mel(sr=sr, n_fft=n_fft, n_mels=n_mels, fmin=fmin, fmax=fmax, dtype=float)

    on_cpu = types.SimpleNamespace(**vars(torch) | {"device": lambda name: torch.device("cpu")})
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.multiple(script, torch=on_cpu, DataLoader=load_batches, SummaryWriter=mock.Mock()),
        mock.patch.object(script, "get_dataset_filelist", return_value=([*map(str, wavs)], [])),
        mock.patch.object(data, "librosa_mel_fn", old_filters),
        mock.patch.object(torch, "stft", old_stft),
        register_optimizer_step_post_hook(record_update),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        options = {"checkpoint_path": folder, "fine_tuning": False, "input_mels_dir": None, "training_epochs": 1}
        torch.manual_seed(seed)
        try:
            script.train(0, types.SimpleNamespace(**options), settings)
        except StepTaken as taken:
            return taken.args[0]
    raise RuntimeError("train.py ended without a step.")
