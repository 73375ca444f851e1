"""The presets `vocos` and `hifigan`. benchmarks/papers compares a step of each at its full size."""

import functools
import sys
from unittest import mock

import pytest
import torch
from harness import bits

import dalsegno as ds
from dalsegno.config.values import merge, to_plain
from dalsegno.recipes.engine import configure, training
from dalsegno.recipes.vocoder.levels import PeakNormalizedSegments

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def config(preset, *overrides, **options):
    return configure.build_config("vocoder", None, overrides, preset=preset, **options)


def test_a_step_and_the_schedule_are_those_of_the_vocos_package(vocos_reference, shared, recordings):
    comparison, vocos = sys.modules["comparison"], vocos_reference.import_vocos()
    published = to_plain(ds.load_config(shared / "configs/vocos/configs/vocos.yaml"))
    narrow = {"backbone": {"init_args": {"dim": 16, "intermediate_dim": 24}}, "head": {"init_args": {"dim": 16}}}
    overrides = ["generator.channels=16", "generator.hidden=24", "discriminators.periods=[3]", "segment=1280"]
    one_period = functools.partial(vocos.discriminators.MultiPeriodDiscriminator, (3,))
    torch.manual_seed(0)
    with comparison.in_float64(), mock.patch.object(vocos.experiment, "MultiPeriodDiscriminator", one_period):
        experiment, optimizers, schedulers = vocos_reference.build_experiment(
            merge(published, {"model": {"init_args": narrow}})
        )
        batch = ds.audio.load(recordings / "0.wav", 24000)[0][None, 8000:9280] + 1e-3 * torch.randn(1280)
        vocos_reference.spread_scores(experiment, batch)
        reference = vocos_reference.reference_step(experiment, optimizers, batch)
        trainer = comparison.build_trainer("vocos", overrides, ds.data.read(recordings))
        differences = comparison.differences(comparison.our_step(trainer, reference), reference)
    assert len(differences) == 10 and max(differences.values()) < 1e-8, differences

    # A first step does not depend on these.
    for ours, theirs in zip((trainer.sched_d, trainer.sched_g), schedulers, strict=True):
        assert ours.optimizer.defaults["betas"] == theirs.optimizer.defaults["betas"]
        for step in (0, 1, 123_456, 500_000, 999_999):
            assert ours.lr_lambdas[0](step) == pytest.approx(theirs.lr_lambdas[0](step))
    preset, data = config("vocos"), published["data"]["init_args"]["train_params"]
    assert (preset.batch_size, preset.segment) == (data["batch_size"], data["num_samples"])
    assert 2 * preset.steps == published["trainer"]["max_steps"]


def test_hifigan_has_the_published_settings(shared):
    published, ours = ds.load_config(shared / "configs/hifi-gan/config_v1.json"), config("hifigan")
    assert (ours.batch_size, ours.segment) == (published.batch_size, published.segment_size)
    assert ours.optim.lr == ours.optim.discriminator_lr == published.learning_rate
    assert ours.optim.betas == (published.adam_b1, published.adam_b2)
    assert ours.optim.decay(809 * 3000) == pytest.approx(published.lr_decay**3000, rel=0.01)
    assert 10 ** (ours.peak_db[0] / 20) == pytest.approx(0.95, abs=1e-5)


def test_hifigan_resumes_exactly_with_its_spectral_norm(recordings, folder, tmp_path):
    narrow = ["generator.channels=16", "discriminators.periods=[]", "discriminators.scale_channels=16"]
    narrow += ["discriminators.scales=1", "segment=1024", "batch_size=1", "workers=0"]
    for place, steps in [(tmp_path / "unbroken", 2), (folder, 1), (folder, 2)]:
        training.train_config(config("hifigan", *narrow, f"steps={steps}", data=recordings), place)
    assert bits(folder) == bits(tmp_path / "unbroken")
    assert "msd.discriminators.0.conv_post.weight_u" in ds.load(folder)["discriminators"]


@pytest.mark.parametrize("preset", ["vocos", "hifigan"])
@pytest.mark.parametrize("generator", ["fourier", "vocos", "hifigan-v3"])
def test_another_generator_keeps_a_papers_training(preset, generator):
    changed, paper = to_plain(config(preset, f"generator={generator}")), to_plain(config(preset))
    assert changed["generator"]["name"] == generator and changed | {"generator": paper["generator"]} == paper


@pytest.mark.parametrize(
    ("override", "message"),
    [("steps=1000001", "optim.half_life=500001"), ("peak_db=[-1,-6]", "Swap"), ("peak_db=[1,6]", "or equal to 0")],
)
def test_contradictions_are_refused(override, message):
    with pytest.raises(ds.ConfigError, match=message):
        config("vocos", override)


def test_crops_are_scaled_by_their_whole_clips_peak(tmp_path):
    wave = torch.full((8000,), 0.125)
    wave[1000], wave[7000] = -0.25, 0.5
    ds.audio.save(tmp_path / "a.wav", wave, 8000)
    ds.audio.save(tmp_path / "silent.wav", 0 * wave, 8000)
    clips = [ds.data.Clip(path=tmp_path / "a.wav", end=0.5), ds.data.Clip(path=tmp_path / "silent.wav")]
    segments = PeakNormalizedSegments(clips, sample_rate=8000, length=100, peak_db=(-6, -1))
    torch.manual_seed(0)
    peaks = torch.stack([20 * (2 * segments[0].median()).log10() for _ in range(100)])
    assert -6 < peaks.min() < -5.5 and -1.5 < peaks.max() < -1
    assert not segments[len(segments) - 1].any()
