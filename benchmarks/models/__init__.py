"""Online learning and kMER against their fastest peers. A peer that is not installed is reported as not run.

`predict` and `fit` are areas of their own. `python -m benchmarks` limits every library to one thread.
"""

import warnings

from benchmarks.models.kmer import measure_kmer
from benchmarks.models.online import measure_online_learning
from benchmarks.timing import ResultRow


def run() -> list[ResultRow]:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return measure_online_learning() + measure_kmer()
