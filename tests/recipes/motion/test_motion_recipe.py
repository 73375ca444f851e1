"""The motion recipe: its flow, its training, and its commands."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import dalsegno as ds
from dalsegno import motion
from dalsegno.motion.gait import GaitMetrics
from dalsegno.recipes.engine import configure, training
from dalsegno.recipes.motion import import_checkpoint, synthetic
from dalsegno.recipes.motion.config import MoGlowConfig, NoamOptimConfig
from dalsegno.recipes.motion.flow import ActNorm, FlowSampler, MoGlow, nll
from dalsegno.recipes.motion.foot_slide import FootSlide
from dalsegno.recipes.motion.scaler import PoseScaler
from dalsegno.recipes.motion.train import noam_factor

TINY = ("train", "motion", "--preset", "tiny")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("motion") / "动作 run"
    training.train_config(
        configure.build_config("motion", None, ["steps=40", "validate_every=40"], preset="tiny"), folder
    )
    return folder


@pytest.fixture(scope="module")
def few(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    for number in (1, 3):
        motion.save(folder / f"{number}.bvh", motion.load(trained / f"corpus/walk_0{number}.bvh")[:60])
    return folder


def random_flow(linear):
    shape = MoGlowConfig(components=5, context=2, blocks=3, hidden=8, layers=2, linear=linear, blur=0.1, degrees=10)
    flow, poses, control = MoGlow(shape, torch.linspace(1, 0.2, 5)), torch.randn(8, 9, 5), torch.randn(8, 9, 3)
    condition = motion.conditions(poses, control, 2)
    if linear:
        flow.linear.fit(poses[:, 2:], condition)
    flow(poses[:, 2:], condition)
    for weight in flow.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return flow.eval(), poses[:, 2:], condition


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("linear", [False, True])
def test_the_flow_inverts_and_its_log_determinant_is_the_jacobians(linear, device):
    flow, x, condition = (each.to(device) for each in random_flow(linear))
    noise, log_determinant = flow(x, condition)
    step = FlowSampler(flow, flow.initial_lstm_states(len(x)))
    again = torch.stack([step(*each) for each in zip(noise.unbind(1), condition.unbind(1), strict=True)], 1)
    assert (again - x).abs().max() < 1e-4 and (noise - x).abs().mean() > 0.3
    jacobian = torch.autograd.functional.jacobian(lambda x: flow.cpu()(x, condition[:1].cpu())[0], x[:1].cpu())
    assert jacobian.reshape(35, 35).slogdet()[1].item() == pytest.approx(log_determinant[0].sum().item(), abs=1e-4)


def test_the_likelihoods_are_scipys():
    noise = 2 * torch.randn(1, 4, 5, dtype=torch.float64)
    for degrees, law in (
        (None, stats.multivariate_normal(np.zeros(5))),
        (10, stats.multivariate_t(np.zeros(5), df=10)),
    ):
        np.testing.assert_allclose(-5 * nll(noise, torch.tensor(3.0), degrees)[0], law.logpdf(noise[0]) + 3)


def test_actnorm_sets_itself_once_and_remembers_that():
    norm, restored, x = ActNorm(3), ActNorm(3), 5 + 3 * torch.randn(4, 50, 3)
    assert norm.eval()(x)[0].equal(x)
    variance, mean = torch.var_mean(norm.train()(x)[0], (0, 1), correction=0)
    assert mean.abs().max() < 1e-5 and (variance - 1).abs().max() < 1e-5
    restored.load_state_dict(norm.state_dict())
    assert restored(2 * x)[0].equal(norm(2 * x)[0]) and restored.bias.allclose(-x.mean((0, 1)))


def test_pose_dropout_hides_whole_past_poses_and_no_control():
    shape = MoGlowConfig(components=4, context=3, blocks=1, hidden=2, layers=1, linear=False, blur=0, degrees=None)
    flow, seen = MoGlow(shape, torch.ones(4), pose_dropout=0.7), []
    flow.blocks[0].register_forward_pre_hook(lambda _, given: seen.append(given[1]))
    for is_training in (True, False):
        flow.train(is_training)(torch.randn(50, 40, 4), torch.ones(50, 40, 24))
    poses = seen[0][..., :12].unflatten(2, (3, 4))
    assert poses.mean() == pytest.approx(0.3, abs=0.03) and not poses.std(3).any()
    assert seen[0][..., 12:].all() and seen[1].all()


def test_the_schedule_is_moglows_noam(trained):
    optim = NoamOptimConfig(lr=1e-3, weight_decay=0, ramp=1000, floor=0.1, max_norm=1)
    shares = [noam_factor(updates, optim) for updates in (0, 49, 999, 3999, 99_999, 10**6)]
    assert shares == pytest.approx([0.001, 0.05, 1, 0.5, 0.1, 0.1])
    rates = ds.history(trained)["lr"]
    assert [rates[1], rates[5], rates[20]] == pytest.approx([8e-4, 4e-3, 2e-3])


def test_the_trained_slide_is_the_measured_one(trained):
    scaler, clip = (
        PoseScaler(ds.load(trained)["conventions"]),
        motion.load(trained / "corpus/walk_01.bvh").resampled(20),
    )
    features, control, _, start = scaler.features.encode(clip)
    poses = scaler.scale_poses(features) + 0.1 * torch.randn(len(clip), 8)
    measured = GaitMetrics(scaler.to_animation(poses, control, start), "y").slide()
    assert FootSlide(scaler)(poses[None], scaler.scale_control(control)[None]).mean().item() == pytest.approx(
        measured, rel=1e-3
    )
    assert GaitMetrics(clip, "y").slide() < measured / 2 and GaitMetrics(clip, "y").alternation() == 1


def test_tiny_learns_and_evaluates(trained, cli):
    history, figures = ds.history(trained), json.loads(cli("evaluate", trained, "--json")[1])
    assert figures["nll"] == pytest.approx(history["val/nll"][40], abs=1e-4)
    assert figures["nll"] < history["val/nll"][0] and figures["real_slide"] < figures["slide"]
    assert history["loss/slide"].keys() == history["loss/stray"].keys() == set(range(1, 41))
    assert (trained / "media/val.course/00000040.png").exists()
    assert "Warnings" not in (trained / "log.txt").read_text("utf-8")


def test_verify_passes_with_a_kill_right_after_actnorm_has_set_itself(few, cli):
    words = [sys.executable, "-m", "dalsegno", *TINY, "--data", few, "--out", "{run}"]
    status, text, _ = cli("verify", "--steps", 3, "--", *words)
    assert status == 0 and text.startswith("Exact: after kills in steps 2") and "Not tracked" not in text, text


def test_generate_follows_waypoints_from_an_export_alone(trained, tmp_path, cli):
    (tmp_path / "way.csv").write_text("time,x,z\n0,100,0\n3,100,240\n6,340,240\n")
    assert cli("export", trained, "--out", tmp_path / "m.safetensors")[0] == 0

    def sampled(model, *options):
        status, _, errors = cli("generate", model, tmp_path / "way.csv", "--out", tmp_path / "walk.bvh", *options)
        assert status == 0, errors
        return motion.load(tmp_path / "walk.bvh")

    walk = sampled(tmp_path / "m.safetensors")
    assert (len(walk), walk.frame_rate) == (121, 20)
    np.testing.assert_allclose(walk.positions()[[0, -1], 0, ::2], [[100, 0], [340, 240]], atol=15)
    assert np.array_equal(sampled(trained).values, walk.values)
    assert not np.array_equal(sampled(trained, "--seed", 1).values, walk.values)
    assert np.array_equal(*(sampled(trained, "--seed", seed, "--temperature", 0).values for seed in (1, 2)))


def test_generate_follows_any_skeletons_path(shared, trained, tmp_path, cli):
    source = shutil.copy(shared / "motion/exporters/cmu_12_01_motionbuilder.bvh", tmp_path / "other.bvh")
    assert cli("generate", trained, source, "--out", tmp_path / "walk.bvh")[0] == 0
    clips = motion.load(source)[1:], motion.load(tmp_path / "walk.bvh")
    ways = [np.diff(clip.positions()[[0, -1], 0, ::2], axis=0) / clip.skeleton.height for clip in clips]
    np.testing.assert_allclose(*ways, atol=0.15)
    assert "would overwrite the input" in cli("generate", trained, source, "--out", source)[2]
    assert "must end in .bvh" in cli("generate", trained, source, "--out", tmp_path / "walk.wav")[2]


def test_generate_tells_of_a_path_that_the_model_cannot_walk(trained, tmp_path, cli):
    for text, message in (
        ("x,z\n0,0\n0,5", "unit of the model's skeleton"),
        ("t,x,z\n0,0,0\n20,0,200", "200 long and takes 20 s"),
        ("t,x,z\n0,0,0\n1,0,900", "speed is 900"),
        ("t,x,z\n0,0,0\n0.01,0,0", "gives no path"),
    ):
        (tmp_path / "way.csv").write_text(text)
        assert message in cli("generate", trained, tmp_path / "way.csv", "--out", tmp_path)[2]
    slow = motion.load(trained / "corpus/walk_01.bvh")[:3]
    motion.save(tmp_path / "ms.bvh", motion.Animation(slow.skeleton, slow.values, 1 / 33))
    assert "its frame time is 33 s" in cli("generate", trained, tmp_path / "ms.bvh", "--out", tmp_path / "a.bvh")[2]
    with pytest.raises(ds.DataError, match="diverged"):
        ds.recipes.load(trained).walk(np.zeros((5, 3)), temperature=1e9)


def test_init_keeps_the_scaler_that_its_weights_know(trained, folder, cli):
    assert (
        cli("train", "motion", "--data", trained / "corpus/walk_01.bvh", "--init", trained, "--out", folder, "steps=1")[
            0
        ]
        == 0
    )
    old, new = ds.load(trained), ds.load(folder)
    assert all(new["conventions"][name] == old["conventions"][name] for name in ("features", "scaler"))
    assert new["conventions"]["limits"][1][0] < old["conventions"]["limits"][1][0]  # Those of the one clip.
    assert max((new["flow"][name].float() - value.float()).abs().max() for name, value in old["ema"].items()) < 1e-3


def test_another_skeleton_without_feet_trains_from_a_model_and_says_what_it_lacks(trained, few, folder, tmp_path, cli):
    (tmp_path / "data").mkdir()
    for path in few.iterdir():
        (tmp_path / "data" / path.name).write_text(path.read_text().replace("Foot", "Tip").replace("Toe", "Nail"))
    status, _, errors = cli(*TINY, "--data", tmp_path / "data", "--init", trained, "--out", folder, "steps=1")
    assert status == 0 and "No joints are named as feet" in errors and "only a rough start" in errors
    old, new = ds.load(trained)["ema"], ds.load(folder)["flow"]
    assert (new["blocks.0.mixing.upper"] - old["blocks.0.mixing.upper"]).abs().max() < 1e-3
    assert (new["linear.weight"] - old["linear.weight"]).abs().max() > 0.1  # It is fitted to the new scaler.
    assert {name for name in ds.history(folder) if name.startswith("loss/")} == {"loss/nll", "loss/stray"}


def moglow(decomposed, poses=7, context=2, hidden=4):
    """A state dict in the layout of MoGlow's `graph`."""
    state = {}
    for layer in range(2):
        own = {"actnorm.bias": torch.randn(1, poses, 1), "actnorm.logs": torch.randn(1, poses, 1) / 9}
        parts = {"p": torch.eye(poses).roll(1, 0), "sign_s": torch.randn(poses).sign(), "log_s": torch.randn(poses) / 9}
        parts |= {"l": torch.randn(poses, poses) / 4, "u": torch.randn(poses, poses) / 4}
        own |= {
            f"invconv.{k}": v for k, v in (parts if decomposed else {"weight": torch.eye(poses) + parts["l"]}).items()
        }
        lstm = nn.LSTM(poses // 2 + context * poses + 3 * (context + 1), hidden, 2)
        own |= lstm.state_dict(prefix="f.lstm.") | nn.Linear(hidden, 2 * (poses - poses // 2)).state_dict(
            prefix="f.linear."
        )
        state |= {f"flow.layers.{layer}.{name}": value for name, value in own.items()}
    return state


def as_moglow_computes(state, x, condition):
    for layer in range(2):
        own = {name.split(".", 3)[3]: value for name, value in state.items() if f".{layer}." in name}
        if (matrix := own.get("invconv.weight")) is None:
            upper = own["invconv.u"].triu(1) + (own["invconv.sign_s"] * own["invconv.log_s"].exp()).diag()
            matrix = own["invconv.p"] @ (own["invconv.l"].tril(-1) + torch.eye(7)) @ upper
        x = nn.functional.conv1d((x.mT + own["actnorm.bias"]) * own["actnorm.logs"].exp(), matrix[..., None]).mT
        lstm = nn.LSTM(26, 4, 2, batch_first=True)
        lstm.load_state_dict({name[7:]: value for name, value in own.items() if "lstm" in name})
        both = lstm(torch.cat([x[..., :3], condition], 2))[0] @ own["f.linear.weight"].T + own["f.linear.bias"]
        x = torch.cat([x[..., :3], (x[..., 3:] + both[..., ::2]) * ((both[..., 1::2] + 2).sigmoid() + 1e-6)], 2)
    return x


@pytest.mark.parametrize("decomposed", [True, False])
def test_a_pkg_computes_what_it_did_in_moglow(decomposed, tmp_path):
    state, x, condition = moglow(decomposed), torch.randn(2, 6, 7), torch.randn(2, 6, 23)
    torch.save({"global_step": 1005, "graph": state, "optim": {}, "criterion": {}}, tmp_path / "save_1k5.pkg")
    config, weights, _ = import_checkpoint.import_checkpoint(ds.load(tmp_path / "save_1k5.pkg"))
    flow = MoGlow(MoGlowConfig(**config["model"]), torch.ones(7))
    flow.load_state_dict(weights)
    torch.testing.assert_close(flow(x, condition)[0], as_moglow_computes(state, x, condition))  # In training mode, too.


def test_init_takes_a_pkg(few, folder, tmp_path, cli):
    state, file = moglow(True), tmp_path / "trained.pkg"
    torch.save({"global_step": 9, "graph": state, "optim": {}, "criterion": {}}, file)
    status, _, errors = cli(*TINY, "--data", few, "--init", file, "--out", folder, "steps=1")
    assert status == 0 and "no skeleton and no scaler" in errors, errors
    bias = ds.load(folder)["flow"]["blocks.1.norm.bias"]
    torch.testing.assert_close(bias, state["flow.layers.1.actnorm.bias"].flatten(), atol=1e-3, rtol=0)


def test_base_is_the_papers_size():
    config = configure.build_config("motion", None, [], preset="base")
    assert config.model == MoGlowConfig(
        components=63, context=10, blocks=16, hidden=512, layers=2, linear=False, blur=0, degrees=None
    )
    walk = synthetic._synthesize_walk(synthetic._build_skeleton(), np.ones((9, 3)), np.random.default_rng(0))
    assert motion.Features([walk]).encode(walk).poses.shape[1] >= 63


def test_the_wrong_kind_of_data_is_named(shared, few, folder, cli):
    assert "holds no motion" in cli(*TINY, "--data", shared / "ljspeech", "--out", folder)[2]
    assert "holds no recordings" in cli("train", "vocoder", "--data", few, "--out", folder)[2]
    assert "too short to hold out" in cli(*TINY, "--data", few / "1.bvh", "--out", folder.with_name("one"))[2]
    assert "Use model.components=66" in cli(*TINY, "--data", few, "--out", folder, "model.components=99")[2]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_trains_in_mixed_precision(device, few, folder, cli):
    status, _, errors = cli(*TINY, "--data", few, "--out", folder, "steps=2", f"device={device}", "precision=bfloat16")
    assert status == 0 and "skipped" not in errors, errors
    assert ds.history(folder)["loss/nll"][1] < 0
