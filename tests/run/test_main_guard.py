"""Loader workers that import the script again, as on Windows and macOS, and on Linux from Python 3.14."""

import os

from harness import python, rows

UNGUARDED = """
import multiprocessing, sys, torch, dalsegno as ds
multiprocessing.set_start_method(sys.argv[2], force=True)
with ds.Run(sys.argv[1], restart=True) as run:
    list(run.steps(torch.utils.data.DataLoader(range(4), num_workers=1), until=2))
"""


def test_both_the_worker_and_the_script_name_the_missing_guard(folder, tmp_path):
    method = "spawn" if os.name == "nt" else "forkserver"
    (script := tmp_path / "train.py").write_text(UNGUARDED)
    errors = python(script, folder, method, status=1, env=os.environ | {"PYTHONIOENCODING": "utf-8"}).stderr
    assert "ConfigError: A worker process has imported" in errors and "in use" not in errors
    assert 'if __name__ == "__main__":' in errors.splitlines()[-1]
    assert len(rows(folder, "starts.jsonl")) == 1
