"""How a launch differs from the earlier ones in `starts.jsonl`, and what follows from that."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from dalsegno.checkpoint import retention, serialization
from dalsegno.checkpoint.manifest import Manifest
from dalsegno.checkpoint.retention import Keep
from dalsegno.config.values import diff_configs
from dalsegno.errors import format_list
from dalsegno.journal.launch_log import SKIPPED, Launch

# The keys of a launch's row on which its results depend, besides the config.
_INPUTS = {
    "seed": "the seed",
    "planned": "the last step",
    "tracked": "what is tracked, or its settings,",
    "script": "the script",
    "git": "the git commit",
    "versions": "a library's version",
    "hardware": "the hardware",
    "threads": "the number of threads",
    "processes": "the number of processes",
}


def reasons_to_differ(launches: list[Launch]) -> list[str]:
    """Why the last launch need not repeat what the earlier ones logged after the step that it resumes from."""
    *earlier, now = launches
    earlier = [launch for launch in earlier if "config" in launch]
    # Those rows are from the launch that saved the checkpoint, or from one that has resumed since.
    resumed_since = [launch for launch in earlier if launch["step"] >= now["step"]]
    saved_by = [launch for launch in earlier if launch["step"] < now["step"]][-1:]
    reasons = [reason for launch in (now, *resumed_since) for reason in launch.get("inexact", ())]
    for launch in (*saved_by, *resumed_since):
        reasons += _describe_changes(launch, now)
    reasons += [
        f"kernels on {each} need not be deterministic" for each in now["devices"] if each not in ("cpu", "cuda")
    ]
    return list(dict.fromkeys(reasons))


def _describe_changes(launch: Launch, now: Launch) -> Iterator[str]:
    if changes := diff_configs(*(serialization.decode(each["config"], {}) for each in (launch, now))):
        yield f"the config's {format_list((change.key for change in changes), limit=3)} has changed"
    if launch.get(SKIPPED, []) != now.get(SKIPPED, []):
        yield "the list of skipped steps has changed"
    for key, words in _INPUTS.items():
        if key in launch and launch[key] != now.get(key):
            yield f"{words} has changed"


class RetentionPlan(NamedTuple):
    """What a launch does about the checkpoints that it finds.

    Attributes:
        protected_until: No checkpoint up to this step is pruned; -1 for none.
        notice: What to tell the user before the first save.
    """

    protected_until: int
    notice: str | None

    def to_json(self, keep: Keep) -> dict[str, Any]:
        """The value of `keep` in `starts.jsonl`."""
        return vars(keep) | {"protected_until": self.protected_until}


def plan_retention(keep: Keep, manifests: Collection[Manifest], launches: list[Launch]) -> RetentionPlan:
    """Decide what a stricter `keep` than the run's does to its checkpoints.

    The default deletes none of them, since it may only mean that the option was forgotten. Any other value is a choice,
    and is announced.
    """
    before = next((launch["keep"] for launch in reversed(launches) if "keep" in launch), None)
    at_risk, newest = retention.unclaimed_steps(manifests, keep), max((each.step for each in manifests), default=-1)
    if keep.last is None or not at_risk:
        return RetentionPlan(-1, None)
    surplus = retention.steps_to_prune(manifests, keep)
    if before is None:  # The first release did not record it.
        protected_until, is_stricter = -1, bool(surplus)
    else:
        protected_until = min(before["protected_until"], newest)
        is_stricter = before["last"] is None or before["last"] > keep.last
    if keep.last == Keep().last:
        if not is_stricter:
            return RetentionPlan(protected_until, None)
        return RetentionPlan(
            newest,
            f"This run has kept more checkpoints so far than the default of the last {keep.last}. The "
            f"{len(manifests):,} that it has all stay, and only new ones are pruned. To prune the old ones too, choose "
            "another number, as in Keep(last=4) or keep.last=4.",
        )
    # A kill can leave one too many. More are left by a launch that was stricter, but never saved.
    if not is_stricter and protected_until < at_risk[0] and len(surplus) <= 1:
        return RetentionPlan(-1, None)
    return RetentionPlan(
        -1,
        f"This launch keeps only the last {keep.last} of the checkpoints, fewer than before. As it saves, it deletes "
        f"those of steps {format_list(at_risk)}.",
    )
