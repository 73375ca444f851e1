"""A suggested command, pasted into a real shell, gives the program the words that were meant."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from harness import python, train

from dalsegno import shell

SAME_IN_BOTH = [
    "runs\\v1",
    "C:\\my run [1] 实验",
    "a&b|c>d^e(f);g",
    "it's",
    "{run}",
    "a,-,b",
    "-x.y",
    "@a",
    "50%",
    "#1",
    "",
]
DIFFERENT = ["$HOME`n", "a\\%PATH%b", "“a” ‘b’", 'say "a & b" \\"']
ECHO = "import json, sys; print(json.dumps(sys.argv[1:]))"


def received(*command):
    return json.loads(subprocess.run(*command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout)


def test_ordinary_words_get_the_double_quotes_that_all_windows_shells_know():
    words = ["--out", "runs/v1", "steps=5", "my run", "C:\\runs\\"]
    quoted = " ".join(shell.quote_for_windows(word, in_cmd=True) for word in words)
    assert quoted == '--out runs/v1 steps=5 "my run" "C:\\runs\\\\"'


@pytest.mark.skipif(os.name != "nt", reason="needs cmd")
def test_cmd():
    words = [*SAME_IN_BOTH, *DIFFERENT, "a b\\"]
    quoted = " ".join(shell.quote_for_windows(word, in_cmd=True) for word in words)
    assert received(f'cmd /s /c ""{sys.executable}" -c "{ECHO}" {quoted}"') == words


@pytest.mark.skipif(not shutil.which("pwsh"), reason="needs PowerShell 7")
def test_powershell(tmp_path):
    quoted = [shell.quote_for_windows(word, in_cmd=word in SAME_IN_BOTH) for word in SAME_IN_BOTH + DIFFERENT]
    (script := tmp_path / "paste.ps1").write_text(f"& '{sys.executable}' -c '{ECHO}' {' '.join(quoted)}", "utf-8")
    assert received(["pwsh", "-NoProfile", "-File", str(script)]) == SAME_IN_BOTH + DIFFERENT


def test_a_suggested_command_can_be_pasted_into_the_systems_shell(folder, tmp_path, cli):
    train(tmp_path / "first", 4)
    printed = cli("fork", tmp_path / "first", "--out", folder)[1]
    line = f"{shell.join([sys.executable, '-c', ECHO])} {printed.partition(': dalsegno ')[2].strip()}"
    assert json.loads(subprocess.check_output(line, shell=True, stdin=subprocess.DEVNULL)) == ["resume", str(folder)]


def test_redirected_json_is_utf8(tmp_path):
    (config := tmp_path / "a.yaml").write_text("speaker: José 小明", "utf-8")
    printed = python("-m", "dalsegno", "config", config, "--json", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert json.loads(printed.stdout) == {"speaker": "José 小明"}
