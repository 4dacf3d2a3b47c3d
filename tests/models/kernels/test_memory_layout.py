"""The stored layout of the kernel arrays.

Model files and checkpoints store these arrays by position. If a test here fails, the change needs a migration.
"""

import numpy as np

from somstream.models.codebook import Codebook, DistanceMetric, LearningRule
from somstream.models.kernels import memory_layout
from somstream.models.lattice import Lattice
from somstream.models.schedules import LearningSchedule

# The names of each group, in the stored order of version 1. None marks an index without a name of its own.
NEURON_ROWS = [
    *("POSITION_X", "POSITION_Y", "PADDING_DISTANCE"),
    *("RADIUS", "RADIUS_SPREAD", "ACTIVATION_RATE", "LATEST_DISTANCE"),
]
FEATURE_ROWS = ["VALUE_COUNT", "MEAN", "SPREAD"]
PARAMETERS = [
    *("RULE", "DISTANCE", "IS_BUBBLE", "RHO", "NEURON_COUNT", "LATTICE_COLUMN_COUNT", "LATTICE_ROW_HEIGHT"),
    *("INITIAL_CENTER", "SIGMA_SCHEDULE", None, None, "RATE_SCHEDULE", None, None),
    *("ORDERING_STEPS", "CONVERGENCE_STEPS", "CURRENT_SIGMA", "CURRENT_RATE", "NEXT_SCHEDULE_UPDATE"),
    *("STEP_COUNT", "NEXT_SCALING_UPDATE", "STEPS_PER_CURVE_POINT", "CURRENT_CURVE_POINT", "CURVE"),
]
RULE_CODES = ["KOHONEN", "KMER_OPTIMIZED", "KMER_ONLINE", "KMER_BATCH"]
DISTANCE_CODES = ["EUCLIDEAN", "MANHATTAN", "CHEBYSHEV", "DOT"]
SCALING_ROWS = ["CENTER", "FACTOR", "LOG_FLOOR", "SHIFT", "GAIN"]
SIZES = {
    "NEURON_ROW_COUNT": 7,
    "STORED_NEURON_ROW_COUNT": 6,
    "FEATURE_ROW_COUNT": 3,
    "CURVE_POINT_COUNT": 128,
    "PARAMETER_COUNT": 151,
    "SCALING_ROW_COUNT": 5,
}


def test_constants_match_stored_format_version_1():
    expected = dict(SIZES)
    for names in (NEURON_ROWS, FEATURE_ROWS, PARAMETERS, RULE_CODES, DISTANCE_CODES, SCALING_ROWS):
        expected |= {name: index for index, name in enumerate(names) if name}
    actual = {name: value for name, value in vars(memory_layout).items() if name.isupper()}
    assert actual == expected


def test_codebook_state_matches_stored_format_version_1():
    codebook = Codebook(Lattice((1, 2)), 1, LearningRule.KMER_ONLINE, DistanceMetric.MANHATTAN, rho=1.5)
    codebook.weights = np.array([[10.0], [20.0]])
    codebook.radii = np.array([3.0, 4.0])
    codebook.radius_spreads = np.array([5.0, 6.0])
    codebook.initialize_feature_statistics(np.array([[11.0], [11.0], [19.0], [19.0], [15.0]]))
    codebook.schedule = LearningSchedule((9, 8, 7), (0.3, 0.2, 0.1), 100, 200)

    state = codebook.get_state()

    assert set(state) == {"shape", "lattice", "book", "columns", "dials"}
    assert state["book"].tolist() == [[10, 0, 0, 0, 3, 5, 0], [20, 1, 0, 0, 4, 6, 0]]
    assert state["columns"].tolist() == [[5], [15], [3.2]]
    assert state["dials"][:16].tolist() == [2, 1, 0, 1.5, 2, 2, 1, -1, 9, 8, 7, 0.3, 0.2, 0.1, 100, 200]
