"""`warm_start`: first weights from another model, with an account of every tensor."""

import dataclasses
import fnmatch
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from dalsegno.checkpoint import shards
from dalsegno.errors import CheckpointError, ConfigError, format_list, suggest
from dalsegno.interop import naming
from dalsegno.state import ema, unwrap

Names = Sequence[str] | Mapping[str, int]
Rows = tuple[Names, Names]


@dataclasses.dataclass(frozen=True, kw_only=True)
class WarmStartReport:
    """A report of what `warm_start` did. Print it for a summary.

    Attributes:
        loaded: The module's tensors that were set.
        renamed: For each of those that the state had under another name, that name.
        resized: For each table in `rows`, the names whose rows are new.
        skipped: Names of the module and of the state that `skip` left out.
    """

    loaded: list[str]
    renamed: dict[str, str]
    resized: dict[str, list[str]]
    skipped: list[str]

    def __str__(self) -> str:
        renamed = f", {len(self.renamed):,} renamed" if self.renamed else ""
        parts = [f"Loaded {len(self.loaded):,} tensors{renamed}"]
        parts += [f"New rows in {name}: {format_list(map(repr, new)) or 'none'}" for name, new in self.resized.items()]
        if self.skipped:
            parts.append(f"Skipped {format_list(self.skipped)}")
        return ". ".join(parts) + "."


class StateDictMismatch(CheckpointError):
    """The error for weights that would be left unloaded. The command line words the remedy its own way."""

    def __init__(self, summary: str, prefixes: list[str]) -> None:
        super().__init__(summary, prefixes)
        self.summary, self.prefixes = summary, prefixes

    def __str__(self) -> str:
        return f"{self.summary}\nMatch them with rename= or rows=, or leave them out with skip={self.prefixes}."


def warm_start(
    module: nn.Module,
    state: Mapping[str, Any],
    *,
    rename: Mapping[str, str] | None = None,
    rows: Mapping[str, Rows] | None = None,
    skip: Iterable[str] = (),
) -> WarmStartReport:
    """Load the weights of a similar model into a module, even if some layers differ in name or size.

    Call it before `run.track`, so that a resumed run's own weights replace these. DDP and `torch.compile` wrappers, and
    the spelling of weight norm and spectral norm, may differ on either side. An `EMA` of the module that has not been
    updated yet starts from the new weights.

    Args:
        module: The model to load the weights into.
        state: A state dict, such as `load(path)["generator"]`.
        rename: Prefixes of names in the state, each with the module's prefix, as in `{"dec": "decoder"}`. The prefix
            `""` is the root.
        rows: For a table such as `"embedding.weight"`, a pair with the symbols or speakers of its rows in the state and
            in the module. Each is a list, or a mapping from name to row. Rows are then copied by name.
        skip: Prefixes, or patterns such as `"*.bias"`, of tensors to leave out, whichever side has them.

    Returns:
        A report to print. Its attributes `loaded`, `renamed`, `resized` and `skipped` name the tensors.

    Raises:
        CheckpointError: A tensor on either side has no match. The module is then unchanged.
    """
    report, unmatched = load_matching(
        module, state, rename or {}, rows or {}, [skip] if isinstance(skip, str) else list(skip)
    )
    if unmatched:
        warnings.warn(
            f"skip= has {format_list(map(repr, unmatched))}, which matches no tensor. Check the name.", stacklevel=2
        )
    return report


def load_matching(
    module: nn.Module, state: Mapping[str, Any], rename: Mapping[str, str], rows: Mapping[str, Rows], skip: list[str]
) -> tuple[WarmStartReport, list[str]]:
    """As `warm_start`, with the patterns of `skip` that matched nothing."""
    if not isinstance(state, Mapping) or (state and not any(isinstance(value, Tensor) for value in state.values())):
        hint = (
            f"It holds {format_list(map(repr, state))}: pass one of those" if isinstance(state, Mapping) else "See load"
        )
        raise CheckpointError(f"warm_start takes one module's state dict, and this has no tensor. {hint}.")
    own = unwrap.state_dict(module, keep_vars=True)
    if unknown := sorted(rows.keys() - own.keys()):
        name = unknown[0]
        raise ConfigError(f"rows= names '{name}', which the module lacks. {suggest(name, own)}")
    for name, pair in rows.items():
        if len(pair) != 2 or (isinstance(pair[0], str) and len(pair[0]) == 1):
            raise ConfigError(f"rows= takes a pair for '{name}': (the state's names, the module's names).")
    sources = naming.translate_names(state, own, rename)
    spellings = {name: naming.name_aliases(name, sources.get(name)) for name in {**own, **sources}}
    hits = {each: {name for name, known in spellings.items() if any(_matches(k, each) for k in known)} for each in skip}
    skipped = [name for name in spellings if any(name in names for names in hits.values())]
    matched = {name: each.value for name, each in sources.items() if name in own and name not in skipped}
    resized = {}
    for name in rows.keys() & matched.keys():
        matched[name], resized[name] = _carry_rows(name, matched[name], own[name], *rows[name])

    tied = {id(own[name]) for name in matched if isinstance(own[name], Tensor)}
    problems = {
        "Missing from the state": {name: name for name in own if name not in sources and id(own[name]) not in tied},
        "Not in the module": {name: each.source for name, each in sources.items() if name not in own},
        "Of another shape": {
            name: f"{name} is {list(value.shape)}, not {list(own[name].shape)}"
            for name, value in matched.items()
            if isinstance(value, Tensor) and not nn.parameter.is_lazy(own[name]) and value.shape != own[name].shape
        },
        "Holding NaN": {
            name: name for name, value in matched.items() if torch.is_tensor(value) and value.isnan().any()
        },
    }
    _raise_if_any({title: {k: v for k, v in found.items() if k not in skipped} for title, found in problems.items()})
    merged = unwrap.state_dict(module)
    merged.update(matched)
    unwrap.load_state_dict(module, shards.reshard(merged, own))
    ema.restart_unused(module)
    renamed = {name: sources[name].source for name in matched if sources[name].source != name}
    report = WarmStartReport(loaded=list(matched), renamed=renamed, resized=resized, skipped=skipped)
    return report, [pattern for pattern, names in hits.items() if not names]


def _matches(name: str, pattern: str) -> bool:
    return name.startswith(f"{pattern.rstrip('.')}.") or fnmatch.fnmatchcase(name, pattern)


def _raise_if_any(problems: Mapping[str, Mapping[str, str]]) -> None:
    names = [name for found in problems.values() for name in found]
    if not names:
        return
    prefixes = list(dict.fromkeys(name.rpartition(".")[0] or name for name in names))
    if len(prefixes) > 4:
        prefixes = list(dict.fromkeys(name.partition(".")[0] for name in names))
    lines = [f"\n  {title}: {format_list(found.values(), limit=5)}" for title, found in problems.items() if found]
    raise StateDictMismatch(f"{len(names):,} tensors would be left unloaded.{''.join(lines)}", prefixes[:12])


def _carry_rows(name: str, stored: Tensor, own: Tensor, old: Names, new: Names) -> tuple[Tensor, list[str]]:
    """`own` with the stored row of each name that both sides have, and the other names."""
    sources, targets = _row_numbers(name, old, stored, "state"), _row_numbers(name, new, own, "module")
    if stored.shape[1:] != own.shape[1:]:
        return stored, []
    shared = [symbol for symbol in targets if symbol in sources]
    table = cast(Any, own).full_tensor().detach() if shards.is_sharded(own) else own.detach().clone()
    table[[targets[symbol] for symbol in shared]] = stored[[sources[symbol] for symbol in shared]].to(table)
    return table, [symbol for symbol in targets if symbol not in sources]


def _row_numbers(name: str, names: Names, table: Tensor, side: str) -> Mapping[str, int]:
    """A repeated name stands for its last row, as in a lookup table built from the list."""
    numbers = names if isinstance(names, Mapping) else {symbol: row for row, symbol in enumerate(names)}
    if not all(isinstance(row, int) for row in numbers.values()):
        raise ConfigError(f"rows= takes a list of names for {name}, or a mapping from name to row, not the reverse.")
    if any(not 0 <= row < len(table) for row in numbers.values()):
        raise ConfigError(
            f"rows= numbers {name} of the {side} up to {max(numbers.values())}, but it has {len(table)} rows. "
            "Give the state's names first and the module's second."
        )
    return numbers
