"""The typed form of a manifest's `loop`. Its keys are a stored format."""

import dataclasses
from typing import Any, Self

from dalsegno.checkpoint.manifest import Manifest
from dalsegno.run.loaders.position import DataPosition


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoopState:
    """The state of the loop that a checkpoint stores. The defaults are those of a run that has not begun.

    Attributes:
        imported: The checkpoint was converted from another project's.
        position: The primary rank's position in the data: in the first loader, if there are several.
        positions: Its position in each loader, if they were given by name.
        ended_stages: The last `step` and the `limits` of each call of `run.steps` before this one.
        elapsed: Seconds over all launches.
        limits: The `until` and `epochs` of `run.steps`; `None` before the loop.
        planned: The last step, if it could be told.
        finished: This is the planned last step.
        stopped: `run.stop()` was called.
        conditions: What must stay the same for a resume to be exact.
        settings: The hyperparameters that the script built its optimizers and schedulers with.
        flags: The frozen parameters and the modules in eval mode; `None` if the checkpoint does not tell.
        unsaved: The non-persistent buffers that have changed.
        row: What was logged at this step.
        unknown: Keys that a later release added. They are written back as they are.
    """

    imported: bool = False
    position: DataPosition = dataclasses.field(default_factory=DataPosition)
    positions: dict[str, DataPosition] = dataclasses.field(default_factory=dict)
    ended_stages: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    elapsed: float = 0
    limits: dict[str, int | None] | None = None
    planned: int | None = None
    finished: bool = False
    stopped: bool = False
    conditions: dict[str, Any] = dataclasses.field(default_factory=dict)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    flags: dict[str, Any] | None = None
    unsaved: list[str] = dataclasses.field(default_factory=list)
    seed: int = 0
    row: dict[str, Any] = dataclasses.field(default_factory=dict)
    unknown: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        """Read `manifest.loop`."""
        stored = dict(manifest.loop)
        position = DataPosition(**stored.pop("position", {}))
        positions = {name: DataPosition(**each) for name, each in stored.pop("positions", {}).items()}
        names = {field.name for field in dataclasses.fields(cls)} - {"unknown"}
        known = {name: stored.pop(name) for name in names & stored.keys()}
        return cls(position=position, positions=positions, unknown=stored, **known)

    def to_json(self) -> dict[str, Any]:
        """The value of `manifest.loop`."""
        stored = vars(self) | {"position": self.position.to_json()}
        stored["positions"] = {name: each.to_json() for name, each in self.positions.items()}
        del stored["unknown"]
        for name in ("imported", "positions", "ended_stages", "unsaved"):
            if not stored[name]:
                del stored[name]
        if self.flags is None:
            del stored["flags"]
        return stored | self.unknown
