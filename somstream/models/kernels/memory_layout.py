"""Offsets into the arrays that the kernels operate on.

A map is packed into three arrays, because each argument of a compiled call costs as much as a small search:

- `neuron_blocks`, float32 (n_blocks, n_features + NEURON_ROW_COUNT, LANE_COUNT): one neuron per SIMD lane. The weights
  come first, followed by the neuron rows.
- `feature_statistics`, float64 (FEATURE_ROW_COUNT, n_features): running statistics of each feature.
- `parameters`, float64 (PARAMETER_COUNT,): settings and counters, followed by the error curve.

A fourth array, `scaling_table`, float64 (SCALING_ROW_COUNT, n_features), defines the encoding of input values.

Model files and checkpoints store all four arrays in this order, and store the rule and distance codes. Changing a value
in this module therefore needs a migration. `tests/models/kernels/test_memory_layout.py` pins the values.
"""

# Rows of `neuron_blocks`, counted from the end of the weights.
POSITION_X = 0
POSITION_Y = 1
PADDING_DISTANCE = 2  # Initial value of each distance: 0 for a neuron, infinite for an unused lane.
RADIUS = 3  # This row and the following ones are used only by kMER.
RADIUS_SPREAD = 4  # Running mean of |distance − radius|.
ACTIVATION_RATE = 5  # Running fraction of samples that activate the neuron.
LATEST_DISTANCE = 6  # Scratch space, and the only row that is not stored.
NEURON_ROW_COUNT = 7
STORED_NEURON_ROW_COUNT = 6

# Rows of `feature_statistics`.
VALUE_COUNT = 0
MEAN = 1  # Running mean, used by kMER.
SPREAD = 2  # Running mean absolute deviation, used by kMER.
FEATURE_ROW_COUNT = 3

# Indices into `parameters` that are fixed at construction.
RULE = 0
DISTANCE = 1
IS_BUBBLE = 2
RHO = 3
NEURON_COUNT = 4
LATTICE_COLUMN_COUNT = 5
LATTICE_ROW_HEIGHT = 6

# Indices into `parameters` that change during training.
INITIAL_CENTER = 7  # The neuron from which an untrained map unfolds, or -1.
SIGMA_SCHEDULE = 8  # Three values: initial, after the ordering phase, and final.
RATE_SCHEDULE = 11  # Three values, as for SIGMA_SCHEDULE.
ORDERING_STEPS = 14
CONVERGENCE_STEPS = 15
CURRENT_SIGMA = 16
CURRENT_RATE = 17
NEXT_SCHEDULE_UPDATE = 18  # The step count at which CURRENT_SIGMA and CURRENT_RATE are recomputed.
STEP_COUNT = 19
NEXT_SCALING_UPDATE = 20  # The step count at which an estimator checks its scaling table.
STEPS_PER_CURVE_POINT = 21
CURRENT_CURVE_POINT = 22
CURVE = 23  # The summed error of each curve point.
CURVE_POINT_COUNT = 128
PARAMETER_COUNT = CURVE + CURVE_POINT_COUNT

# Values of `parameters[RULE]`.
KOHONEN = 0
KMER_OPTIMIZED = 1
KMER_ONLINE = 2
KMER_BATCH = 3

# Values of `parameters[DISTANCE]`.
EUCLIDEAN = 0
MANHATTAN = 1
CHEBYSHEV = 2
DOT = 3

# Rows of `scaling_table`. Encoded values are (x − CENTER) × FACTOR, and prepared values are (x − SHIFT) × GAIN.
CENTER = 0  # NaN until the feature has had a value.
FACTOR = 1
LOG_FLOOR = 2  # 0 for a feature without a log transform.
SHIFT = 3
GAIN = 4
SCALING_ROW_COUNT = 5
