"""What state dicts leave out: pending gradients, frozen weights, modes, TorchScript's warm-up, some buffers."""

import json
import multiprocessing
import os
import signal
import sys
import warnings

import pytest
import torch
from harness import assert_same_run, checkpoint, noisy_loader, posix_only, rows, steps_in
from torch import nn

import dalsegno as ds


class Loop:
    """A small model with two optimizers. Each method is one way to write a step."""

    def __init__(self):
        self.model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 32))
        self.critic = nn.Linear(32, 1)
        self.opt, self.opt_d = (torch.optim.Adam(each.parameters(), 0.01) for each in (self.model, self.critic))
        self.scaler = torch.amp.GradScaler("cpu", init_scale=4.0, growth_interval=2)
        self.tracked = dict(vars(self))

    def loss(self, batch):
        return self.critic(self.model(batch)).square().mean()

    def plain(self, batch, step, **options):
        self.opt.zero_grad(**options)
        self.model(batch).square().mean().backward()
        self.opt.step()

    def plain_in_place(self, batch, step):
        self.plain(batch, step, set_to_none=False)

    def gan(self, batch, step, every=1):
        if step % every == 1 % every:
            self.opt_d.zero_grad()
            self.critic(self.model(batch).detach()).square().mean().backward()
            self.opt_d.step()
        self.opt.zero_grad()
        self.loss(batch).backward()
        self.opt.step()

    def gan_with_a_rare_critic(self, batch, step):
        self.gan(batch, step, every=2)

    def gan_that_zeroes_both_twice(self, batch, step):
        for optimizer in (self.opt_d, self.opt):
            self.opt.zero_grad()
            self.opt_d.zero_grad()
            self.loss(batch).backward()
            optimizer.step()

    def gan_that_leaks(self, batch, step):
        for optimizer in (self.opt_d, self.opt):
            self.loss(batch).backward()
            optimizer.step()
            optimizer.zero_grad()

    def accumulating(self, batch, step, **options):
        self.model(batch).square().mean().backward()
        if step % 4 == 0:
            self.opt.step()
            self.opt.zero_grad(**options)

    def accumulating_in_place(self, batch, step):
        self.accumulating(batch, step, set_to_none=False)

    def accumulating_zero_first(self, batch, step):
        if step % 4 == 1:
            self.opt.zero_grad()
        self.model(batch).square().mean().backward()
        if step % 4 == 0:
            self.opt.step()

    def accumulating_late(self, batch, step):
        self.accumulating(batch, 0 if step < 5 else step)

    def accumulating_past_an_overflow(self, batch, step):
        self.scaler.scale(self.model(batch).square().mean() * (torch.inf if step == 5 else 1)).backward()
        if step % 4 == 0:
            self.scaler.step(self.opt)
            self.scaler.update()
            self.opt.zero_grad()

    def unfreezing(self, batch, step):
        if step == 3:
            self.critic.requires_grad_(True)
        if step == 5:
            self.model[0].weight.requires_grad_(False)
            self.model[1].eval()
        if step == 8:
            self.model[1].train()
            self.model[2].eval()
        self.gan_that_zeroes_both_twice(batch, step)

    def scripted(self, batch, step):
        if not hasattr(self, "gate"):
            self.gate = torch.jit.script(gate)
        self.opt.zero_grad()
        self.gate(self.model(batch), torch.randn(32)).square().sum().backward()
        self.opt.step()


def gate(signal, condition):
    both = signal + condition
    return torch.tanh(both[:, :16]) * torch.sigmoid(both[:, 16:])


def train(folder, style, until=12, *, kill=None, setup=None, each=None, after=None):
    with ds.Run(folder, save_every=1, keep=ds.Keep(last=None)) as run:
        loop = Loop()
        run.track(**loop.tracked)
        loop.model.train()  # Scripts do both here, after the restore.
        loop.opt.zero_grad()
        loop.critic.requires_grad_(style != "unfreezing")
        if setup:
            setup(loop)
        for batch in run.steps(noisy_loader(), until=until):
            getattr(loop, style)(batch, run.step)
            run.log({"weight": loop.model[3].weight.sum()})
            if each:
                each(run, loop)
            if run.step == kill:
                while run.step - 1 not in steps_in(folder):
                    pass
                os.kill(os.getpid(), signal.SIGKILL)
        if after:
            after(run, loop)
    return loop


def in_a_process(*arguments, **options):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "dalsegno.run.run", "pytest"])
    process = context.Process(target=train, args=arguments, kwargs=options)
    process.start()
    process.join(240)
    process.kill()
    return process.exitcode


def steps_with_gradients(folder):
    return [step for step in steps_in(folder) if (checkpoint(folder, step) / "_gradients.safetensors").exists()]


def inexact(folder):
    return [reason for start in rows(folder, "starts.jsonl") for reason in start["inexact"]]


@posix_only
@pytest.mark.parametrize(
    ("style", "pending"),
    [
        ("accumulating", [1, 2, 3, 5, 6, 7, 9, 10, 11]),
        ("accumulating_in_place", [1, 2, 3, 5, 6, 7, 9, 10, 11]),
        ("accumulating_zero_first", [1, 2, 3, 5, 6, 7, 9, 10, 11]),
        ("accumulating_past_an_overflow", [1, 2, 3, 5, 6, 7, 9, 10, 11]),
        ("accumulating_late", [5, 6, 7, 9, 10, 11]),
        ("gan_that_leaks", list(range(1, 13))),
        ("unfreezing", None),
        ("scripted", []),
    ],
)
def test_it_is_exact_after_kills(folder, tmp_path, style, pending):
    assert in_a_process(tmp_path / "unbroken", style) == 0
    for kill in (2, 5, 7, 10):
        assert in_a_process(folder, style, kill=kill) == -signal.SIGKILL
    assert in_a_process(folder, style) == 0
    assert_same_run(folder, tmp_path / "unbroken")
    assert inexact(folder) == []
    assert pending is None or steps_with_gradients(tmp_path / "unbroken") == pending


@pytest.mark.parametrize(
    ("style", "learning"),
    [("plain", []), ("plain_in_place", []), ("gan", []), ("gan_with_a_rare_critic", [2])],
)
def test_gradients_that_the_next_step_zeroes_are_not_stored(folder, style, learning):
    loop = train(folder, style, 6)
    assert steps_with_gradients(folder) == learning
    assert json.loads((checkpoint(folder, 6) / "manifest.json").read_text())["loop"]["flags"] == {}
    assert not loop.opt._optimizer_step_post_hooks


def test_a_gan_that_zeroes_twice_stores_gradients_only_until_that_is_seen(folder):
    train(folder, "gan_that_zeroes_both_twice", 4)
    assert steps_with_gradients(folder) == [1]


def test_what_the_script_now_sets_is_kept_and_what_the_loop_set_is_announced(folder, capsys):
    train(folder, "unfreezing", 6)
    with pytest.warns(UserWarning, match="not exact.*the script now has model.3 frozen, which is kept"):
        loop = train(folder, "unfreezing", 7, setup=lambda loop: loop.model[3].requires_grad_(False))
    assert [each.requires_grad for each in loop.model.parameters()] == [False, True, True, True, False, False]
    said = " ".join(capsys.readouterr().err.split())
    assert "loop had set: critic trainable; model.0.weight frozen; model.1 in eval mode." in said
    with pytest.warns(UserWarning, match="the script now has model.3 trainable"):
        assert train(folder, "unfreezing", 8).model[3].weight.requires_grad
    assert len(inexact(folder)) == 2


def test_a_script_that_repeats_the_change_itself_is_exact(folder):
    train(folder, "unfreezing", 4)
    train(folder, "unfreezing", 5, setup=lambda loop: loop.critic.requires_grad_(True))
    assert inexact(folder) == []


def test_eval_mode_at_the_end_does_not_reach_into_an_extended_run(folder, tmp_path):
    def export(run, loop):
        loop.model.eval().requires_grad_(False)
        run.save(pin="final")

    train(tmp_path / "unbroken", "plain", 6)
    train(folder, "plain", 2, each=lambda run, loop: run.last and loop.model.eval())
    train(folder, "plain", 4, after=export)
    train(folder, "plain", 6)
    assert_same_run(folder, tmp_path / "unbroken")


def test_a_non_persistent_buffer_that_changes_is_named_and_recorded(folder):
    def setup(loop):
        for name, size in [("window", 4), ("table", 10**6), ("count", 1), ("queue", 10**6)]:
            loop.model[0].register_buffer(name, torch.zeros(size), persistent=False)

    def each(run, loop):
        layer = loop.model[0]
        for constant in (layer.window, layer.table):  # As DDP's broadcast does.
            constant.copy_(constant.clone())
        layer.count.data += 1
        layer.queue[run.step] = 1

    with pytest.warns(UserWarning, match="buffer model.0.count, model.0.queue has changed") as caught:
        train(folder, "plain", 3, setup=setup, each=each)
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="not exact"):
        train(folder, "plain", 4, setup=setup)
    assert inexact(folder) == [
        "the non-persistent buffer model.0.count, model.0.queue had changed, and is not restored"
    ]


def test_a_compiled_optimizer_step_is_still_one_graph(folder):
    with ds.Run(folder, save_every=1) as run, warnings.catch_warnings(action="ignore"):
        run.track(model=(model := nn.Linear(2, 2)), optimizer=(optimizer := torch.optim.SGD(model.parameters(), 0.1)))
        graphs = []
        update = torch.compile(lambda: optimizer.step(), backend=lambda graph, _: graphs.append(graph) or graph)
        for _ in run.steps(until=4):
            optimizer.zero_grad()
            model(torch.ones(2)).sum().backward()
            update()
    assert len(graphs) == 1 and steps_with_gradients(folder) == []


SCRIPT = """
import sys, torch, dalsegno as ds
with ds.Run(sys.argv[1]) as run:
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.5))
    model.register_buffer("gain", torch.ones(()), persistent=False)
    run.track(model=model)
    for step in run.steps(until=24):
        if step == 19:
            model[1].p = 0.1
            model.gain += 1
        model[0].weight.data += model.gain * model(torch.ones(4)).mean() / 100
"""


def test_verify_sees_a_change_near_the_end_and_names_it(cli):
    status, text, _ = cli("verify", "--", sys.executable, "-c", SCRIPT, "{run}")
    assert status == 1 and "step 24 is the first that differs, after a resume from step 23" in text
    assert "non-persistent buffer model.gain changes" in text and "The loop changes model.1.p," in text
