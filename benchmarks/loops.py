"""The same training job, written the usual way for dalsegno, `torch.save`, Lightning and Accelerate.

Each takes `(folder, job, hook)` and returns the trained model. `hook(step, model)` is called after each
step's update, just before any save of that step.
"""

import dataclasses
import random

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import dalsegno as ds


@dataclasses.dataclass(frozen=True)
class Job:
    steps: int = 16
    save_every: int = 4
    keep: int = 2
    workers: int = 0


class Crops(Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        start = random.randrange(1000)
        return torch.sin(torch.arange(start, start + 256) * (index + 1) / 100)


def build(job):
    """2.6 million parameters: 30 MiB of state with AdamW."""
    model = nn.Sequential(nn.Linear(256, 1400), nn.GELU(), nn.Dropout(0.1), nn.Linear(1400, 1400), nn.Linear(1400, 256))
    loader = DataLoader(Crops(), 8, shuffle=True, num_workers=job.workers)
    return model, torch.optim.AdamW(model.parameters(), 1e-4), loader


def loss_of(model, batch):
    return (model(batch) - batch).square().mean()


def update(model, optimizer, batch, backward=torch.Tensor.backward):
    optimizer.zero_grad()
    backward(loss := loss_of(model, batch))
    optimizer.step()
    return loss


def with_dalsegno(folder, job, hook):
    with ds.Run(folder, save_every=job.save_every, keep=ds.Keep(last=job.keep)) as run:
        model, optimizer, loader = build(job)
        run.track(model=model, optimizer=optimizer)
        for batch in run.steps(loader, until=job.steps):
            run.log({"loss": update(model, optimizer, batch)})
            hook(run.step, model)
    return model


def with_torch_save(folder, job, hook):
    random.seed(0), torch.manual_seed(0)
    model, optimizer, loader = build(job)
    folder.mkdir(exist_ok=True)
    step = 0
    if found := sorted(folder.glob("*.pt")):
        state = torch.load(found[-1])
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        step = state["step"]
    while step < job.steps:
        for batch, _ in zip(loader, range(job.steps - step), strict=False):
            update(model, optimizer, batch)
            hook(step := step + 1, model)
            if step % job.save_every == 0:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
                torch.save(state, folder / f"{step:08d}.pt")
                for old in sorted(folder.glob("*.pt"))[: -job.keep]:
                    old.unlink()
    return model


def with_lightning(folder, job, hook):
    import lightning

    lightning.seed_everything(0, workers=True)
    model, optimizer, loader = build(job)

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return loss_of(model, batch)

        def configure_optimizers(self):
            return optimizer

    class Hook(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            hook(trainer.global_step, model)

    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step:08d}", monitor="step", mode="max", save_top_k=job.keep, every_n_train_steps=job.save_every
    )
    trainer = lightning.Trainer(
        max_steps=job.steps, callbacks=[Hook(), saver], logger=False, enable_progress_bar=False, accelerator="cpu"
    )
    trainer.fit(Module(), loader, ckpt_path=max(folder.glob("*.ckpt"), default=None))
    return model


def with_accelerate(folder, job, hook):
    import accelerate

    project = accelerate.utils.ProjectConfiguration(str(folder), automatic_checkpoint_naming=True, total_limit=job.keep)
    accelerator = accelerate.Accelerator(project_config=project, cpu=True)
    accelerate.utils.set_seed(0)
    model, optimizer, loader = accelerator.prepare(*build(job))
    step = 0
    if found := [int(path.name.split("_")[1]) for path in folder.glob("checkpoints/checkpoint_*")]:
        accelerator.load_state()
        project.iteration = max(found) + 1
        step = project.iteration * job.save_every
    while step < job.steps:
        rest = accelerator.skip_first_batches(loader, step % len(loader))
        for batch, _ in zip(rest, range(job.steps - step), strict=False):
            update(model, optimizer, batch, accelerator.backward)
            hook(step := step + 1, model)
            if step % job.save_every == 0:
                accelerator.save_state()
    return model


LOOPS = {
    "dalsegno": with_dalsegno,
    "torch.save": with_torch_save,
    "Lightning": with_lightning,
    "Accelerate": with_accelerate,
}
