"""How often the verdicts are right on synthetic curves of known shape: python benchmarks/verdicts.py"""

import sys
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import synthetic_curves

SEEDS = range(2_000_000, 2_004_000)  # The thresholds were chosen on others.

judged = [(curve, synthetic_curves.judge(curve)) for curve in map(synthetic_curves.make_curve, SEEDS)]
for shape, right in synthetic_curves.RIGHT.items():
    kinds = Counter(kind for curve, kind in judged if curve.shape == shape)
    long = [kind in right for curve, kind in judged if curve.shape == shape and len(curve.steps) >= 10]
    print(f"{shape}: {sum(long)} of {len(long)} with ten values or more are right. Of all: {dict(kinds.most_common())}")
