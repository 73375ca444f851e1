"""What only a GPU can show, for the saver and for every recipe."""

import re

import pytest
import soundfile
import torch
from harness import assert_same_run, kill_at_random, python, rows
from recipe_steps import NETWORKS, build_config, cuda_syncs, run_steps

import dalsegno as ds
from dalsegno.recipes.engine import training

pytestmark = pytest.mark.gpu
DEVICE = "cuda"


def test_a_save_has_the_work_of_every_stream_and_none_of_the_next_step(folder):
    state, stream = {"sum": torch.zeros(2**24, device=DEVICE)}, torch.cuda.Stream()
    torch.cuda.synchronize()
    with ds.Run(folder, save_every=1) as run, torch.cuda.stream(stream):
        run.track(state=state)
        for _ in run.steps(until=4):
            for _ in range(200):
                state["sum"] += 1
    assert [ds.load(folder, step)["state"]["sum"].unique().item() for step in range(1, 5)] == [200, 400, 600, 800]


@pytest.mark.parametrize("network", NETWORKS)
def test_every_network_resumes_exactly(network, folder, tmp_path):
    for out, steps in ((folder, 3), (folder, 6), (tmp_path / "unbroken", 6)):
        keys = [f"device={DEVICE}", "deterministic=true", f"steps={steps}", "validate_every=3", "batch_size=4"]
        training.train_config(build_config(network, tmp_path, keys), out)
    assert_same_run(folder, tmp_path / "unbroken")


def test_a_killed_run_ends_with_the_same_bits(folder, tmp_path):
    keys = (f"device={DEVICE}", "deterministic=true", "steps=200", "validate_every=100", "workers=2")
    command = ("-m", "dalsegno", "train", "vocoder", "--preset", "tiny", *keys, "--out")
    kill_at_random(lambda _: (*command, folder), folder, 2, seed=0, within=0.3)
    for out in (folder, tmp_path / "unbroken"):
        python(*command, out)
    assert_same_run(folder, tmp_path / "unbroken")


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("network", NETWORKS)
def test_a_step_waits_for_the_gpu_once_for_each_update(network, precision, folder, tmp_path):
    config = build_config(network, tmp_path, [f"device={DEVICE}", f"precision={precision}", "batch_size=2"])
    with cuda_syncs() as syncs:
        phases = run_steps(config, folder, 40, syncs)
    # Some steps do more: the first, those in which float16 seeks its scale, and those that cache a new example.
    assert [min((step.excess_syncs() for step in steps), key=len) for steps in phases] == [[]] * len(phases)
    assert not any("skipped_updates" in row for row in rows(folder))


@pytest.mark.parametrize("network", NETWORKS)
def test_a_model_from_the_gpu_generates_there_and_on_the_cpu(network, folder, tmp_path, cli):
    config = build_config(network, tmp_path, [f"device={DEVICE}", "steps=2", "batch_size=2"])
    training.train_config(config, folder)
    ds.audio.save(tmp_path / "in.wav", torch.sin(torch.arange(22050) / 20) / 4, 22050)
    (tmp_path / "route.csv").write_text("time,x,z\n0,0,0\n3,0,100\n")
    sources = {"motion": tmp_path / "route.csv", "tts": "one two", "vits": "one two"}
    for device in (DEVICE, "cpu"):
        out = tmp_path / f"{device}.{'bvh' if config.recipe == 'motion' else 'wav'}"
        source = sources.get(config.recipe, tmp_path / "in.wav")
        status, _, errors = cli("generate", folder, source, "--out", out, "--device", device)
        assert status == 0, errors
        assert len(ds.motion.load(out) if config.recipe == "motion" else soundfile.read(out)[0]) > 10
    options = {"tts": ["--whisper", "none"], "vits": ["--recognizer", "none"]}.get(config.recipe, [])
    status, _, errors = cli("evaluate", folder, "--device", DEVICE, *options)
    assert status == 0, errors


def test_out_of_memory_names_a_batch_size_that_works(folder, cli):
    words = ("train", "vocoder", "--preset", "hifigan", "--out", folder, f"device={DEVICE}", "steps=3", "workers=0")
    torch.cuda.set_per_process_memory_fraction(4 * 2**30 / torch.cuda.mem_get_info()[1])
    try:
        status, _, errors = cli(*words, "batch_size=32")
        assert status == 1 and (found := re.search(r"This fits, so add: (batch_size=(\d+)) (accumulate=(\d+))", errors))
        assert int(found[2]) * int(found[4]) == 32
        assert cli(*words, found[1], found[3])[0] == 0
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
