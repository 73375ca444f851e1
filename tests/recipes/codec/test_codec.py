"""The codec recipe: its quantiser, its files, and its use from the command line and from Python."""

import contextlib
import io
import json
import struct
import zlib

import numpy as np
import pytest
import soundfile
import torch
from harness import ROOT, bits, posix_only, started
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

import dalsegno as ds
from dalsegno import audio, recipes
from dalsegno.recipes.codec import bitstream, model
from dalsegno.recipes.codec.quantizer import ResidualQuantizer, perplexity, usage
from dalsegno.recipes.codec.train import CodecTrainer
from dalsegno.recipes.common import streams
from dalsegno.recipes.engine import configure, training

TINY = ("train", "codec", "--preset", "tiny")
FORMAT = bitstream.TokenFormat(b"12345678", 16000, 160, 4, 5)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, without_reports):
    folder = tmp_path_factory.mktemp("codec") / "编解码 run"
    training.train_config(config("steps=80", "adversarial_after=70", "save_every=20", "validate_every=40"), folder)
    return folder


@pytest.fixture(scope="module")
def codec(trained):
    return recipes.load(trained)


@pytest.fixture(scope="module")
def speech(trained):
    return audio.load(trained / "corpus/babble-00.wav", 16000)[0]


def config(*overrides, preset="tiny"):
    return configure.build_config("codec", None, overrides, preset=preset)


def quantizer(**changes):
    torch.manual_seed(0)
    return ResidualQuantizer(**{"codebooks": 1, "size": 4, "dim": 2, "decay": 0.9, "revive_below": 0.15} | changes)


def learn(module, vectors):
    quantized = module(vectors[None], torch.tensor([len(module.codes)]))
    return module.update(quantized.residuals, quantized.tokens)


def packed(tokens, token_format=FORMAT, rate=16000, samples=None):
    file, samples = io.BytesIO(), tokens.shape[1] * 160 if samples is None else samples
    bitstream.write(
        file, token_format, tokens.split(1000, 1), codebooks=len(tokens), sample_rate=rate, samples=lambda: samples
    )
    return file.getvalue()


def unpacked(data, token_format=FORMAT):
    return torch.cat(list(bitstream.read(io.BytesIO(data), token_format, "a.dsc").tokens), 1)


def test_codebooks_start_from_kmeans_on_their_own_residuals():
    module = quantizer(codebooks=3, size=16)
    latents = 100 + torch.randn(1, 2000, 2)
    module.init_codebooks(latents)
    tokens = module.encode(latents, 3)
    for code, centre in enumerate(module.codes[0]):  # A fixed point of k-means, which a mere sample is not.
        torch.testing.assert_close(latents[tokens[0] == code].mean(0), centre, atol=0.1, rtol=0)
    errors = [(module.decode(tokens[:count]) - latents).square().mean() for count in (1, 2, 3)]
    assert errors[0] < 0.15 and errors[1] < errors[0] / 4 and errors[2] < errors[1] / 4


def test_each_item_has_its_own_count_of_codebooks_and_gradients_pass_straight_through():
    module, latents = quantizer(codebooks=3), torch.randn(2, 5, 2, requires_grad=True)
    result = module(latents, torch.tensor([1, 3]))
    for item, count in enumerate((1, 3)):
        torch.testing.assert_close(result.latents[item], module.decode(result.tokens[:count, item]))
    assert torch.equal(torch.autograd.grad(result.latents.sum(), latents)[0], torch.ones(2, 5, 2))
    pull = torch.autograd.grad(result.commitment, latents)[0]
    torch.testing.assert_close(pull, 2 * (latents - result.latents).detach() / latents.numel())


def test_a_revived_code_stays_revived():
    module = quantizer()
    module.init_codebooks(1000 + torch.randn(1, 100, 2))
    data = torch.randn(200, 2)
    revived = [int(learn(module, data)) for _ in range(20)]
    assert sum(revived) == 3
    fresh = module.codes[0].norm(dim=1) < 5
    assert fresh.sum() == 3
    for _ in range(100):  # Stale sums would pull them back to 1000.
        learn(module, data)
        assert module.codes[0, fresh].norm(dim=1).max() < 5
    assert usage(module.chosen) == 1 and perplexity(module.chosen) > 3.5


def test_revival_does_not_hide_a_collapse():
    module = quantizer(size=16)
    revived = sum(learn(module, torch.ones(50, 2)) for _ in range(150))
    assert revived > 16 and usage(module.chosen) < 0.3 and perplexity(module.chosen) < 2


def test_without_revival_unused_codes_stay_as_they_were():
    module = quantizer(decay=0.1, revive_below=0)
    before = module.codes.clone()
    assert sum(learn(module, before[0, :1]) for _ in range(60)) == 0
    torch.testing.assert_close(module.codes, before)


@posix_only
def test_all_ranks_hold_the_same_codebooks(tmp_path, preloaded):
    with contextlib.ExitStack() as stack:
        script = ROOT / "tests/scripts/codebooks.py"
        for process in [stack.enter_context(started(script, tmp_path, rank)) for rank in range(3)]:
            output = process.communicate(timeout=240)[0]
            assert process.returncode == 0, output
    states, *others = (load_file(tmp_path / f"{rank}.safetensors") for rank in range(3))
    assert all(torch.equal(states[name], other[name]) for other in others for name in states)
    assert set((states["start/codes"][0, :, 0] / 10).round().tolist()) == {0, 1, 2}  # From the data of every rank.
    revived = [int(states[f"{step}/revived"][0]) for step in range(20)]
    assert not any(revived[:10]) and sum(revived[10:]) >= 7
    assert set((states["19/codes"][0, :, 0] / 10).round().tolist()) == {-5, -6, -7}


@given(st.integers(1, 16), st.integers(1, 9), st.sampled_from([1, 2, 7, 8, 9, 4095, 4096, 4097]), st.integers(0, 99))
@settings(max_examples=40)
def test_tokens_come_back_from_a_file_that_wastes_no_byte(width, codebooks, frames, seed):
    tokens = torch.randint(2**width, (codebooks, frames), generator=torch.Generator().manual_seed(seed))
    token_format = FORMAT._replace(bits=width, codebooks=9)
    data = packed(tokens, token_format)
    assert len(data) == 30 + -(-tokens.numel() * width // 8)
    assert torch.equal(unpacked(data, token_format), tokens)


def test_a_file_of_version_1_keeps_its_bytes():
    body = b"DSGC\x01" + b"12345678\x02" + struct.pack("<I", 44100) + bytes([0b00001_111, 0b11_00010_1, 0b0000_0000])
    body += struct.pack("<Q", 442)
    data, tokens = body + struct.pack("<I", zlib.crc32(body)), torch.tensor([[1, 2], [31, 16]])
    assert packed(tokens, rate=44100, samples=442) == data and torch.equal(unpacked(data), tokens)


def test_every_flipped_bit_and_every_cut_is_refused():
    data = packed(torch.arange(24).reshape(3, 8))
    number = int.from_bytes(data)
    flipped = [(number ^ 1 << bit).to_bytes(len(data)) for bit in range(8 * len(data))]
    for bad in [*flipped, *(data[:end] for end in range(len(data))), data + b"\0", data + data]:
        with pytest.raises(ds.DataError, match="a.dsc is .*damaged"):
            bitstream.read(io.BytesIO(bad), FORMAT, "a.dsc")


@given(st.integers(0, 255), st.integers(0, 2**32 - 1), st.integers(0, 2**64 - 1), st.binary(max_size=20))
def test_a_right_checksum_over_wrong_fields_is_refused(codebooks, rate, samples, payload):
    body = b"DSGC\x0112345678" + struct.pack("<BI", codebooks, rate) + payload + struct.pack("<Q", samples)
    try:
        tokens = unpacked(body + struct.pack("<I", zlib.crc32(body)))
    except ds.DataError as error:
        assert "damaged" in str(error)
    else:
        assert -(-tokens.numel() * 5 // 8) == len(payload) > 0


def test_a_newer_file_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(bitstream, "_VERSION", 2)
        data = packed(torch.ones(1, 1).long())
    with pytest.raises(ds.DataError, match="version 2.*Upgrade"):
        unpacked(data)


@given(st.lists(st.integers(0, 30), max_size=8), st.integers(1, 12), st.integers(0, 15))
def test_windows_do_not_depend_on_the_blocks(sizes, size, context):
    whole = torch.arange(sum(sizes))
    found = [(window.tolist(), before) for window, before in streams.windows(whole.split(sizes), size, context)]
    starts = range(0, len(whole), size)
    assert found == [(whole[max(s - context, 0) : s + size + context].tolist(), min(s, context)) for s in starts]


@pytest.mark.parametrize("network", [("network.layers=2",), ("network=waveform",)])
def test_chunks_leave_no_seams(network, speech, monkeypatch):
    torch.manual_seed(0)
    net = model.CodecAutoencoder(config(*network))
    with torch.no_grad():
        net.quantizer.init_codebooks(net.encoder(speech[None, :16000]))
    tokens = torch.cat(list(net.encode_blocks([speech], 16000, 3)), 1)
    wave = torch.cat(list(net.decode_blocks([tokens], 16000, len(speech))))
    monkeypatch.setattr(model, "_CHUNK", 16)
    assert (torch.cat(list(net.encode_blocks(speech.split(999), 16000, 3)), 1) == tokens).float().mean() > 0.99
    chunked = torch.cat(list(net.decode_blocks(tokens.split(7, 1), 16000, len(speech))))
    torch.testing.assert_close(chunked, wave, atol=1e-3 * wave.abs().max(), rtol=0)


def test_an_endless_recording_is_coded_as_it_comes():
    net, taken = model.CodecAutoencoder(config()), []

    def endless():
        while True:
            taken.append(44100)
            yield torch.zeros(44100)

    made = 0
    for wave in net.decode_blocks(net.encode_blocks(endless(), 44100, 3), 44100, 10**12):
        made += len(wave)
        assert sum(taken) - made < 25 * 44100
        if made > 40 * 44100:
            break


def test_tiny_learns_with_every_loss_and_logs_each_codebook(trained):
    history = ds.history(trained)
    assert history["val/mel"][80] < 0.5 * history["val/mel"][0]
    assert {min(history[f"loss/{name}"]) for name in ("mel", "spectral", "draft", "commitment")} == {1}
    assert {min(history[f"loss/{name}"]) for name in ("adversarial", "feature", "discriminator")} == {71}
    for number in (1, 2, 3):
        assert history[f"codebook_use/{number}"][80] > 0.9 and 16 < history[f"perplexity/{number}"][80] <= 32
    assert sum(history["revived_codes"].values()) > 0


def test_codebooks_larger_than_a_batch_all_start_full(trained, folder):
    training.train_config(config("steps=1", "quantizer.size=128", f"data={trained / 'corpus'}"), folder)
    assert all(len(codes.unique(dim=0)) > 120 for codes in ds.load(folder)["codec"]["quantizer.codes"])


def test_a_resume_is_exact_before_and_after_the_discriminators_join(trained, folder, cli):
    assert cli("fork", trained, "--at", 60, "--out", folder)[0] == 0
    for steps in (73, 80):
        assert cli("resume", folder, f"steps={steps}")[0] == 0
    assert bits(folder) == bits(trained)


def test_silence_collapses_the_codebooks_and_the_verdict_says_so(trained, folder, tmp_path, cli):
    for number in range(2):
        audio.save(tmp_path / f"data/{number}.wav", torch.zeros(16000 + number), 16000)
    assert cli(*TINY, "--data", tmp_path / "data", "--out", folder, "steps=6")[0] == 0
    assert "codebook-collapsed" in cli("inspect", folder, "--json")[1]
    assert "codebook-collapsed" not in cli("inspect", trained, "--json")[1]


def test_a_batch_that_is_not_finite_leaves_the_codebooks_alone(trained, folder, monkeypatch):
    step = CodecTrainer.training_step
    monkeypatch.setattr(
        CodecTrainer, "training_step", lambda self, x, n: step(self, x * torch.nan if n in (1, 3) else x, n)
    )
    training.train_config(config("steps=4", "save_every=1", f"data={trained / 'corpus'}"), folder)
    codes = {at: ds.load(folder, at)["codec"]["quantizer.codes"] for at in (2, 3, 4)}
    assert torch.equal(codes[2], codes[3]) and not torch.equal(codes[3], codes[4])
    assert codes[4].isfinite().all() and len(codes[2][0].unique(dim=0)) > 16


@pytest.mark.parametrize("keys", [("network=waveform",), ("network.projections=0", "precision=bfloat16")])
def test_the_networks_that_learn_phase_train_too(trained, folder, keys):
    training.train_config(config("steps=5", f"data={trained / 'corpus'}", *keys), folder)
    history, first, last = ds.history(folder), ds.load(folder, 0)["codec"], ds.load(folder)["codec"]
    assert "loss/feature" in history and not {"loss/draft", "skipped_updates"} & history.keys()
    assert not any(torch.equal(first[name], last[name]) for name in last)


@pytest.mark.gpu
@pytest.mark.parametrize("network", ["spectral", "waveform"])
def test_on_cuda_it_resumes_exactly_and_its_tokens_decode_on_the_cpu(trained, speech, tmp_path, network):
    keys = (f"network={network}", f"data={trained / 'corpus'}", "device=cuda", "deterministic=true")
    for name, steps in [("whole", 8), ("parts", 5), ("parts", 8)]:
        training.train_config(config(*keys, f"steps={steps}"), tmp_path / name)
    whole, parts = (ds.load(tmp_path / name)["ema"] for name in ("whole", "parts"))
    assert all(torch.equal(whole[name], parts[name]) for name in whole)
    audio.save(tmp_path / "a.wav", speech, 16000)
    there, here = (recipes.load(tmp_path / "whole", device=device) for device in ("cuda", "cpu"))
    tokens = here.tokens(*there.generate(tmp_path / "a.wav", tmp_path / "a.dsc"))
    torch.testing.assert_close(here.decode(tokens), there.decode(tokens), atol=0.02, rtol=0)


def test_init_keeps_the_codebooks_and_an_export_reads_the_same_files(trained, codec, speech, folder, tmp_path, cli):
    exported = tmp_path / "codec.safetensors"
    assert cli("export", trained, "--out", exported)[0] == 0
    audio.save(tmp_path / "a.wav", speech, 16000)
    codec.generate(tmp_path / "a.wav", tmp_path / "a.dsc")
    assert cli("generate", exported, tmp_path / "a.dsc", "--out", tmp_path / "b.wav")[0] == 0
    assert cli(*TINY, "--data", trained / "corpus", "--out", folder, "--init", exported, "steps=1")[0] == 0
    assert ds.history(folder)["val/mel"][0] == pytest.approx(ds.history(trained)["val/mel"][80])
    before, after = (ds.load(run)["codec"]["quantizer.codes"][0] for run in (trained, folder))
    assert (after - before).norm(dim=1).median() < 0.1 * before.norm(dim=1).median()


def test_evaluate_has_a_row_for_each_rate(trained, cli):
    figures = json.loads(cli("evaluate", trained, "--json")[1])
    rows = figures["rates"]
    assert [row["nominal_kbps"] for row in rows] == [0.5, 1, 1.5]
    overhead = 30 * 8 * figures["clips"] / figures["seconds"] / 1000
    assert [row["kbps"] for row in rows] == pytest.approx([rate + overhead for rate in (0.5, 1, 1.5)], rel=0.02)
    assert rows[0]["mel_error"] > rows[1]["mel_error"] > rows[2]["mel_error"]
    assert (figures["stoi"], figures["kbps"]) == (rows[-1]["stoi"], rows[-1]["kbps"]) and figures["stoi"] > 0.5
    assert figures["codebook_use"] == min(row["codebook_use"] for row in rows) > 0.8
    assert figures["griffin_lim"]["kbps"] == 1.44 and figures["griffin_lim"]["mel_error"] > 0


def test_a_folder_goes_to_files_and_back_to_its_exact_lengths(trained, speech, tmp_path, cli):
    forms = {"one": (1, 48000), "short": (159, 16000), "子/odd": (12347, 44100), "slow": (9001, 8000)}
    for name, (length, rate) in forms.items():
        audio.save(tmp_path / f"in put/{name}.FLAC", speech[5000:][:length].expand(1 + (rate == 44100), -1), rate)
    status, text, errors = cli("generate", trained, tmp_path / "in put", "--out", tmp_path / "coded")
    assert status == 0 and text.count(".dsc") == 4 and "odd.FLAC has 2 channels" in errors
    assert cli("generate", trained, tmp_path / "coded", "--out", tmp_path / "back")[0] == 0
    infos = {name: soundfile.info(tmp_path / f"back/{name}.wav") for name in forms}
    assert {name: (info.frames, info.samplerate) for name, info in infos.items()} == forms


def test_decoding_replaces_an_original_only_if_that_is_named(trained, codec, speech, tmp_path, cli):
    audio.save(source := tmp_path / "originals/a.wav", speech[:8000], 16000)
    original, [coded] = source.read_bytes(), codec.generate(source.parent, tmp_path / "coded")
    for each in (coded, coded.parent):
        status, _, errors = cli("generate", trained, each, "--out", source.parent)
        assert status == 1 and "did not write" in errors and source.read_bytes() == original
    with pytest.warns(UserWarning, match="kept as a.wav.bak"):
        assert codec.generate(coded, source) == [source]
    assert source.with_name("a.wav.bak").read_bytes() == original != source.read_bytes()


def test_files_tokens_and_rates_agree(trained, codec, speech, tmp_path, cli):
    audio.save(source := tmp_path / "a.wav", speech[:16000], 16000)
    for words in (
        (source, "--out", tmp_path / "all.dsc"),
        (source, "--out", tmp_path / "two.DSC", "--kbps", 1.2),
        (tmp_path / "two.DSC", "--out", tmp_path / "1.wav"),
        (tmp_path / "all.dsc", "--out", tmp_path / "2.wav", "--kbps", 1),
        (source, "--out", tmp_path / "3.wav", "--kbps", 1),
        (tmp_path / "all.dsc", "--out", tmp_path / "less.dsc", "--kbps", 1),
        (tmp_path / "two.DSC", "--out", tmp_path / "same.dsc"),
    ):
        assert cli("generate", trained, *words)[0] == 0
    assert [(tmp_path / name).stat().st_size for name in ("all.dsc", "two.DSC")] == [30 + 188, 30 + 125]
    assert len({(tmp_path / name).read_bytes() for name in ("two.DSC", "less.dsc", "same.dsc")}) == 1
    tokens = codec.encode(*audio.load(source), kbps=1)
    assert torch.equal(tokens, codec.tokens(source, kbps=1)) and torch.equal(tokens, codec.tokens(tmp_path / "two.DSC"))
    assert (tokens.shape, tokens.dtype) == ((2, 100), torch.int64)
    assert torch.equal(tokens, codec.encode(soundfile.read(source)[0].astype(">f8"), 16000)[:2])
    assert (codec.sample_rate, codec.frame_rate, codec.codebook_size, codec.rates) == (16000, 100, 32, (0.5, 1, 1.5))
    wave = codec.decode(tokens.numpy().astype(np.uint8)).clamp(-1, 1)
    for number in (1, 2, 3):
        torch.testing.assert_close(audio.load(tmp_path / f"{number}.wav")[0], wave, atol=1e-4, rtol=0)


@given(st.integers(1, 3000), st.sampled_from([1000, 8000, 11025, 16000, 22050, 44100, 44101, 96000]))
@settings(max_examples=40)
def test_any_length_at_any_rate_comes_back(codec, length, rate):
    tokens = codec.encode(torch.full((length,), 0.1), rate)
    assert tokens.shape[1] == -(-length * 100 // rate)
    assert codec.decode(tokens, rate, length=length).shape == (length,)


def test_refusals_name_the_cause_and_write_nothing(trained, codec, speech, tmp_path, cli):
    audio.save(tmp_path / "a.wav", speech, 16000)
    [good] = codec.generate(tmp_path / "a.wav", tmp_path / "a.dsc")
    (tmp_path / "cut.dsc").write_bytes(good.read_bytes()[:-9])
    (tmp_path / "cut.wav").write_bytes((tmp_path / "a.wav").read_bytes()[:-999])
    (tmp_path / "wave.dsc").write_bytes((tmp_path / "a.wav").read_bytes())
    soundfile.write(tmp_path / "empty.wav", [], 16000)
    tokens = torch.zeros(1, 300_000).long()
    (tmp_path / "long.dsc").write_bytes(packed(tokens, codec._token_format, 768_000, 3000 * 768_000))
    (tmp_path / "fast.dsc").write_bytes(packed(tokens[:, :10], codec._token_format, 384_000, 38_400))
    for source, out, more, message in [
        ("empty.wav", "b.dsc", (), "empty.wav"),
        ("long.dsc", "b.wav", (), "End that in .flac"),
        ("fast.dsc", "b.ogg", (), "384,000 Hz, which"),
        ("fast.dsc", "b.MP3", (), "End that in .flac"),
        ("a.dsc", "b.wav", ("--at", 40), "a.dsc was encoded by another model"),
        ("cut.dsc", "b.wav", (), "cut.dsc is damaged or cut short"),
        ("wave.dsc", "b.wav", (), "wave.dsc is not a .dsc file"),
        ("cut.wav", "b.dsc", (), "cut.wav: it is truncated"),
        ("a.wav", "b.dsc", ("--kbps", 0.4), "Its rates are 0.5, 1, 1.5."),
        ("a.wav", "b.bin", (), "end it in .dsc"),
        ("a.wav", "a.dsc/b.dsc", (), "a.wav cannot be converted"),
    ]:
        status, _, errors = cli("generate", trained, tmp_path / source, "--out", tmp_path / out, *more)
        assert status == 1 and message in errors
    assert not list(tmp_path.glob("*b.*"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda codec: codec.encode(torch.zeros(2, 99), 16000), "mono floats"),
        (lambda codec: codec.encode(np.zeros(99, np.int16), 16000), "mono floats"),
        (lambda codec: codec.encode(torch.zeros(0), 16000), "mono floats"),
        (lambda codec: codec.encode(torch.full((9,), torch.nan), 16000), "NaN"),
        (lambda codec: codec.encode(torch.full((9,), 9000.0), 16000), "32768"),
        (lambda codec: codec.encode(torch.zeros(9), 16), "16 Hz"),
        (lambda codec: codec.encode("a.wav", 16000), "not str. For a file, use tokens"),
        (lambda codec: codec.tokens("missing.dsc"), "missing.dsc cannot be converted"),
        (lambda codec: codec.decode(torch.zeros(4, 9).long()), "1 to 3 codebooks"),
        (lambda codec: codec.decode(torch.zeros(3, 9)), "integers"),
        (lambda codec: codec.decode(torch.full((3, 9), -1)), "0 to 31, not -1"),
        (lambda codec: codec.decode(torch.full((3, 9), 32)), "0 to 31, not 32"),
        (lambda codec: codec.decode(torch.zeros(3, 9).long(), length=1441), "cover 1,440"),
    ],
)
def test_wrong_arguments_are_named(codec, call, message):
    with pytest.raises(ds.DataError, match=message):
        call(codec)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("quantizer.size=100", "quantizer.size=64 or quantizer.size=128"),
        ("segment=1000", "segment=960 or segment=1120"),
        ("network.hop_length=400", "network.n_fft=1200"),
        ("network.strides=[4,4]", "spectral network has no 'strides'.*network.name=waveform"),
        ("network=spectrall", "Did you mean 'spectral'"),
    ],
)
def test_a_config_that_cannot_work_is_refused(key, message):
    with pytest.raises(ds.ConfigError, match=message):
        config(key)


@pytest.mark.parametrize("network", ["spectral", "waveform"])
@pytest.mark.parametrize(("preset", "highest"), [("small", 5.6), ("base", 12)])
def test_every_preset_has_both_networks(preset, highest, network):
    chosen = config(f"network={network}", preset=preset)
    net, wave = model.CodecAutoencoder(chosen), torch.zeros(chosen.network.hop_length * 3)
    tokens = list(net.encode_blocks([wave], chosen.sample_rate, 2))
    assert chosen.rates[-1] == highest and tokens[0].shape == (2, 3)
    assert torch.cat(list(net.decode_blocks(tokens, chosen.sample_rate, 10**6))).shape == wave.shape
