"""Default schedules for the neighborhood width and the learning rate."""

from typing import NamedTuple

import numpy as np

from somstream.models.lattice import Lattice

# A value at the start, at the end of the ordering phase, and from the end of the convergence phase on.
ScheduleValues = tuple[float, float, float]

_MAX_ONLINE_ORDERING_NEURONS = 60


class LearningSchedule(NamedTuple):
    """The neighborhood width `sigma`, in lattice units, and the learning `rate`. Both decay exponentially per phase."""

    sigma: ScheduleValues
    rate: ScheduleValues
    ordering_steps: float
    convergence_steps: float

    @property
    def total_steps(self) -> float:
        return self.ordering_steps + self.convergence_steps


def compute_final_sigma(lattice: Lattice) -> float:
    """Return the final neighborhood width for training on a data set.

    It is one lattice unit on a large map, and less on a small one, whose neurons would otherwise stay near the mean.
    """
    return min(max(max(lattice.shape) / 23, 0.3), 1.0)


def create_som_schedule(lattice: Lattice) -> LearningSchedule:
    """Return the SOM schedule for a stream. Its final width is narrow, since continual learning keeps smoothing."""
    side_length = max(lattice.shape)
    final_sigma = min(compute_final_sigma(lattice), 0.5)
    return LearningSchedule(
        sigma=(max(side_length / 2, final_sigma), max(side_length / 12, final_sigma), final_sigma),
        rate=(0.5, 0.25, 0.03),
        ordering_steps=1000,
        convergence_steps=25 * lattice.size,
    )


def create_kmer_schedule(lattice: Lattice, step_count: int | None = None, is_stream: bool = True) -> LearningSchedule:
    """Return the kMER schedule for a stream, or for `step_count` steps of training on a data set."""
    if step_count is None and not is_stream and lattice.size > _MAX_ONLINE_ORDERING_NEURONS:
        # Ordering takes time proportional to N² online. Without an ordering phase, `fit` starts from the batch map.
        # Its steps are smaller than the distance between neighbors, which keeps that order.
        rate = 0.8 / lattice.size**0.5
        return LearningSchedule((0.3, 0.3, 0.3), (rate, rate, rate / 4), 0, max(3000, 15 * lattice.size))
    step_count = step_count or max(6000, 100 * lattice.size)
    diagonal_length = float(np.hypot(*np.ptp(lattice.positions, axis=0)))
    sigma = (max(diagonal_length / 2, 0.3), 0.3, 0.3)
    if not is_stream:
        return LearningSchedule(sigma, (0.2, 0.063, 0.02), step_count / 2, step_count / 2)
    # A stream's radii get no final calibration, so the final rate must be low enough for them to be stable.
    final_rate = min(0.0007 * lattice.size**0.5, 0.02)
    return LearningSchedule(sigma, (0.2, 0.04, final_rate), step_count / 3, step_count)
