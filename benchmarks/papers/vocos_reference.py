"""Running the `vocos` package without torchaudio, EnCodec and the Lightning of its day."""

import functools
import importlib
import sys
import types
from unittest import mock

import librosa
import torch
import transformers  # noqa: F401  (It looks for torchaudio, and must not find the stand-in.)
from comparison import Step, gradients_of, states_of, weights_of
from torch import nn


class Spectrogram(nn.Module):
    """What Vocos uses of torchaudio's class, from `torch.stft`."""

    def __init__(self, n_fft, hop_length, win_length, power, center=True):
        super().__init__()
        self.sizes, self.power, self.center = (n_fft, hop_length, win_length), power, center
        self.register_buffer("window", torch.hann_window(win_length))

    def forward(self, wave):
        spectra = torch.stft(wave, *self.sizes, self.window, center=self.center, return_complex=True)
        return spectra if self.power is None else spectra.abs() ** self.power


class MelSpectrogram(nn.Module):
    """What Vocos uses of torchaudio's class, with its defaults and its buffers' names. The filters are librosa's."""

    def __init__(self, sample_rate, n_fft, hop_length, n_mels, center, power):
        super().__init__()
        self.win_length, self.hop_length = n_fft, hop_length
        self.spectrogram, self.mel_scale = Spectrogram(n_fft, hop_length, n_fft, power, center), nn.Module()
        filters = librosa.filters.mel(sr=sample_rate, n_fft=n_fft, n_mels=n_mels, htk=True, norm=None, dtype=float)
        self.mel_scale.register_buffer("fb", torch.from_numpy(filters).float().T.contiguous())

    def forward(self, wave):
        return self.mel_scale.fb.T @ self.spectrogram(wave)


class LightningModule(nn.Module):
    """Keeps what is logged. `reference_step` is the loop."""

    def save_hyperparameters(self, ignore):
        self.hparams, self.logged = types.SimpleNamespace(**sys._getframe(1).f_locals), {}

    def log(self, name, value, **options):
        self.logged[name] = torch.as_tensor(value).item()


@functools.cache
def import_vocos():
    """The package that is first on the path. The stand-ins are gone from `sys.modules` afterwards."""
    transforms = types.SimpleNamespace(Spectrogram=Spectrogram, MelSpectrogram=MelSpectrogram)
    stand_ins = {
        "torchaudio": types.SimpleNamespace(transforms=transforms),
        "torchaudio.transforms": transforms,
        "torchaudio.functional.functional": mock.Mock(),
        "encodec": mock.Mock(),
        "pytorch_lightning": types.SimpleNamespace(LightningModule=LightningModule),
        "vocos.helpers": mock.Mock(),
    }
    real = {name: sys.modules[name] for name in stand_ins if name in sys.modules}
    sys.modules.update(stand_ins)
    try:
        importlib.import_module("vocos.experiment")
    finally:
        for name in stand_ins:
            del sys.modules[name]
        sys.modules.update(real)
    return sys.modules["vocos"]


def build_experiment(config):
    """The training module of a config such as `configs/vocos.yaml`, with its two optimizers and two schedulers."""
    vocos, arguments = import_vocos(), dict(config["model"]["init_args"])
    for part in ("feature_extractor", "backbone", "head"):
        arguments[part] = vocos.pretrained.instantiate_class((), arguments[part])
    experiment = vocos.experiment.VocosExp(**arguments)
    experiment.global_rank, experiment.trainer = 1, mock.Mock(max_steps=config["trainer"]["max_steps"])
    experiment.trainer.fit_loop.epoch_loop.total_batch_idx = 0
    optimizers, schedules = experiment.configure_optimizers()
    return experiment, optimizers, [each["scheduler"] for each in schedules]


@torch.no_grad()
def spread_scores(experiment, batch):
    """New discriminators score all near 0, where a hinge is a straight line. This puts scores beyond both margins."""
    waves = torch.cat([batch, experiment(batch)])
    for each in [*experiment.multiperioddisc.discriminators, *experiment.multiresddisc.discriminators]:
        scores, _ = each(waves)
        each.conv_post.bias.sub_(scores.mean()).mul_(2 / scores.std())
        each.conv_post.weight_g.mul_(2 / scores.std())


def reference_step(experiment, optimizers, batch):
    """As Lightning 1.8 takes it: `training_step` for each optimizer in turn, with the gradient of its parameters."""
    generator = nn.ModuleDict({"backbone": experiment.backbone, "head": experiment.head})
    modules = {"generator": generator, "mpd": experiment.multiperioddisc, "mrd": experiment.multiresddisc}
    before = states_of(modules)
    for name in ("generator", "mrd"):  # We do not store windows.
        before[name] = {key: each for key, each in before[name].items() if not key.endswith(".window")}
    experiment.on_train_batch_start()
    for index, optimizer in enumerate(optimizers):
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        experiment.training_step(batch, 0, index).backward(inputs=parameters)
        optimizer.step()
    logged, mrd = experiment.logged, experiment.hparams.mrd_loss_coeff
    losses = {
        "discriminator": logged["discriminator/total"],
        "mel": logged["mel_loss_coeff"] * logged["generator/mel_loss"],
        "adversarial": logged["generator/multi_period_loss"] + mrd * logged["generator/multi_res_loss"],
        "feature": logged["generator/feature_matching_mp"] + mrd * logged["generator/feature_matching_mrd"],
    }
    return Step(batch, losses, before, gradients_of(modules), weights_of(modules))
