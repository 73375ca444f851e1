"""Runs the `dalsegno` and `python -m` commands of a JSON list in one process, so that torch is imported only once."""

import json
import runpy
import sys

for words in json.loads(sys.argv[1]):
    module, *arguments = words[2:] if words[:2] == ["python", "-m"] else words
    print("$", *words, flush=True)
    sys.argv = [module, *arguments]
    try:
        runpy.run_module(module, run_name="__main__")
    except SystemExit as exit:
        if exit.code:
            raise
