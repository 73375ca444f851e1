"""Closing a run's own process group."""

from harness import posix_only, started
from ranks import LOOPBACK

SCRIPT = """
import os, sys, torch.distributed as dist
from dalsegno.distributed import RankGroup

if hasattr(os, "sched_setaffinity"):  # On one core, gloo's thread is often interrupted before it has freed its tensors.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
dist.init_process_group("gloo", init_method=sys.argv[2], rank=int(sys.argv[1]), world_size=2)
for _ in range(100):
    ranks = RankGroup()
    assert ranks.any(ranks.primary) == (True,) and ranks.run_on_primary(lambda: 7) == 7
    ranks.close()
os._exit(0)
"""


@posix_only
def test_closing_right_after_a_collective_never_hangs(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    store = f"file://{tmp_path / 'store'}"
    with started("-c", SCRIPT, 0, store) as first, started("-c", SCRIPT, 1, store) as second:
        assert [first.wait(120), second.wait(120)] == [0, 0]
