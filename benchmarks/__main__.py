"""Runs the benchmarks that are named, or all, and prints a Markdown table."""

import sys

from benchmarks.audit import audit
from benchmarks.cold import cold, fetch
from benchmarks.fit import fit
from benchmarks.rebuild import rebuild, sync
from benchmarks.reuse import reuse
from benchmarks.scale import scale
from benchmarks.workers import workers

_ALL = (rebuild, sync, reuse, workers, cold, fetch, scale, fit, audit)
CASES = {case.__name__: case for case in _ALL}

if unknown := set(sys.argv[1:]) - CASES.keys():
    sys.exit(f"there is no benchmark {min(unknown)}; choose from {', '.join(CASES)}")
print("| Case | imgbuild | Baseline | Times faster | Memory | |\n|---|---|---|---|---|---|")
for name in sys.argv[1:] or CASES:
    CASES[name]()
