"""Under torchrun, each example for several ranks: once unbroken, and once in three starts."""

import importlib
import shutil
import sys
import warnings
from pathlib import Path

import dalsegno as ds

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))


def with_their_loader(example):
    """Hand the loader to Accelerate or Fabric too."""
    plain = example.DataLoader

    def loader(*arguments, **options):
        script = sys._getframe(1).f_locals
        prepare = script["fabric"].setup_dataloaders if "fabric" in script else script["accelerator"].prepare
        return prepare(plain(*arguments, **options))

    example.DataLoader = loader


warnings.filterwarnings("error", "This resume is not exact")
for name in sys.argv[2:]:
    example = importlib.import_module(name.removesuffix("+loader"))
    if name.endswith("+loader"):
        with_their_loader(example)
    for start, steps in [("unbroken", 16), ("resumed", 3), ("resumed", 13), ("resumed", 16)]:
        if (start, steps) == ("resumed", 16) and ds.ops.is_primary():  # So that steps 11 to 13 are repeated.
            shutil.rmtree(Path(sys.argv[1], name, start, "checkpoints/step-00000013"))
        example.train(Path(sys.argv[1], name, start), steps)
