"""A loop with workers and a validation loader that waits in step 3 until the file `go` exists."""

import multiprocessing
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from harness import noisy_loader, train

folder, flags = Path(sys.argv[1]), Path(sys.argv[2])


def each(run, model):
    if run.step == 3:
        with multiprocessing.get_context("fork").Pool(
            1
        ) as pool:  # Ends its worker with SIGTERM, which must still work.
            pool.apply_async(time.sleep, [100])
        with run.evaluating():
            for _ in noisy_loader(num_workers=1, batch_size=2, multiprocessing_context="fork"):
                (flags / "waiting").touch()
                while not (flags / "go").exists():
                    time.sleep(0.01)


if __name__ == "__main__":
    train(folder, loader=lambda: noisy_loader(num_workers=2), each=each, save_every=2)
    print("after the loop")
