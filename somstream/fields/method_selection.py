"""Select the kernel, width, smoothing and anisotropy by leave-one-out cross-validation.

With a few dozen noisy stations, the candidate with the lowest leave-one-out error is mostly a matter of chance, and
selecting it performs worse than inverse distance weighting. A candidate's score is therefore
`n * log(mean squared error)`, as in an information criterion, plus a penalty for its distance from a conservative
default method. The penalties matter at 30 stations and are negligible at 500.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from somstream.core.errors import InputError
from somstream.fields.kernels import IDW, KERNELS, InterpolationMethod, validate_kernel_name
from somstream.fields.linear_systems import RbfSolver
from somstream.fields.patch_evaluator import LeaveOneOutModel, PatchEvaluator
from somstream.fields.patches import DEFAULT_MAX_STORED_BYTES, CellPartition
from somstream.fields.sites import build_kd_tree, compute_site_spacing

MIN_SITES_FOR_SELECTION = 6
# Up to this many sites, eigendecompositions are cached and the selected method is not refined.
MAX_SITES_FOR_FAST_SELECTION = 79
_MIN_SITES_FOR_ERROR = 4

# Candidate widths, in units of the site spacing. The first is used if there are too few sites for a selection.
_RELATIVE_WIDTHS = {
    "exponential": (8, 0.5, 2, 32),
    "matern32": (2, 1, 6),
    "matern52": (1, 0.5, 2),
    "multiquadric": (1, 0.5, 1.5, 2.2),
    "thin_plate": (1,),
    "inverse_multiquadric": (1, 0.5, 2, 3),
    "gaussian": (1, 0.5, 1.5, 2, 3),
    "linear": (1,),
}
_AUTO_KERNELS = ("exponential", "matern32", "matern52", "multiquadric", "thin_plate")
# Candidate smoothing values, as fractions of the kernel's decrease over one site spacing.
_RELATIVE_SMOOTHINGS = np.array([0, 0.003, 0.01, 0.03, 0.08, 0.2, 0.5, 1.2, 4])

_DEFAULT_KERNEL = "exponential"
_DEFAULT_RELATIVE_WIDTH = 8
_DEFAULT_RELATIVE_SMOOTHING = 0.5
# In units of the site spacing. Within this radius the field bends to a site's value, so smoothing hides no peak.
_RELATIVE_SPOT_RADIUS = 0.2

# Score penalties: for each factor of 2 from the default width or smoothing, for another kernel, and for refinement.
_DOUBLING_PENALTY = 2
_KERNEL_PENALTY = 25
_REFINEMENT_PENALTY = 12
# The largest factor by which a stable method amplifies a change in one site's value.
_MAX_GAIN = 4
_MAX_CONDITION_NUMBER = 1e10

# A large network is evaluated on a few spatially compact groups of sites.
_SITES_PER_GROUP = 240
_MAX_GROUP_COUNT = 4
_MAX_UNGROUPED_REFINEMENT_SITES = 900


class MethodConstraints(NamedTuple):
    """The parameters that the user has fixed. A parameter that is "auto" or None is selected from the data."""

    kernel: str = "auto"
    width: float | None = None
    smoothing: float | None = None

    def validate_values(self) -> "MethodConstraints":
        """Return `self`, or raise `InputError` for an unknown kernel or a value that is out of range."""
        validate_kernel_name(self.kernel, ["auto", *KERNELS, IDW])
        if self.width is not None and not 1e-9 < self.width < 1e12:
            raise InputError(
                f"width is {self.width}; expected a distance between 1e-9 and 1e12 m. "
                "Omit width to select it automatically."
            )
        if self.smoothing is not None and not 0 <= self.smoothing < np.inf:
            raise InputError(
                f"smoothing is {self.smoothing}; expected 0 for exact interpolation, or a finite positive value."
            )
        return self


class MethodSelector:
    """Hold the current method, and repeat the selection only when new values no longer match it.

    In `site_values`, NaN marks an inactive site. `max_stored_bytes` is that of `CellPartition`.
    """

    def __init__(
        self,
        constraints: MethodConstraints,
        method: InterpolationMethod | None = None,
        max_stored_bytes: int = DEFAULT_MAX_STORED_BYTES,
    ) -> None:
        self.constraints = constraints
        self.method = method
        # The lowest and highest relative error at which no other method was clearly better than `method`.
        self._accepted_error_range: tuple[float, float] | None = None
        self._site_count_at_selection = 0
        self._max_stored_bytes = max_stored_bytes
        self._errors: PatchEvaluator | None = None

    def is_selection_current(self, site_count: int) -> bool:
        """Return False if `site_count` first allows a selection, or has grown by 50% since the last selection."""
        reselection_site_count = max(1.5 * self._site_count_at_selection, MIN_SITES_FOR_SELECTION)
        return self.method is not None and site_count < reselection_site_count

    def update_method(self, sites_xy: np.ndarray, site_values: np.ndarray) -> InterpolationMethod:
        """Return the method for these values, after repeating the selection if necessary."""
        is_active = ~np.isnan(site_values)
        active_values = site_values[is_active]
        can_select = _can_select_method(active_values)
        if self.method is None or (can_select and not self.is_selection_current(len(active_values))):
            self.method = select_method(sites_xy[is_active], active_values, self.constraints)
            if can_select:
                error = self._compute_relative_error(sites_xy, site_values)
                self._accepted_error_range = (error, error)
                self._site_count_at_selection = len(active_values)
        elif self._accepted_error_range and can_select:
            error = self._compute_relative_error(sites_xy, site_values)
            min_error, max_error = self._accepted_error_range
            if not min_error / 1.5 < error < 2 * max_error:
                candidate = MethodSelector(self.constraints, max_stored_bytes=self._max_stored_bytes)
                candidate_method = candidate.update_method(sites_xy, site_values)
                if error > 1.3 * candidate._compute_relative_error(sites_xy, site_values):
                    self.method = candidate_method
                    self._accepted_error_range = candidate._accepted_error_range
                    self._site_count_at_selection = len(active_values)
                else:
                    self._accepted_error_range = (min(min_error, error), max(max_error, error))
        return self.method

    def compute_error_statistics(self, sites_xy: np.ndarray, site_values: np.ndarray) -> tuple[float, float]:
        """Return the leave-one-out RMSE, and the factor that converts a solver's relative variance to a variance.

        Both are NaN if there is no method yet, or if fewer than four sites are active.
        """
        active_count = np.count_nonzero(~np.isnan(site_values))
        if self.method is None or active_count < _MIN_SITES_FOR_ERROR:
            return np.nan, np.nan
        if self._errors is None or not np.array_equal(sites_xy, self._errors.partition.sites_xy):
            partition = _get_site_partition(sites_xy.tobytes(), self._max_stored_bytes)
            self._errors = PatchEvaluator(partition, LeaveOneOutModel)
        patch_sums = self._errors.evaluate_patches(site_values, self.method)
        mean_squared_error, variance_scale = np.sum(patch_sums, axis=0) / active_count
        return float(np.sqrt(mean_squared_error)), float(variance_scale)

    def _compute_relative_error(self, sites_xy: np.ndarray, site_values: np.ndarray) -> float:
        rmse, _ = self.compute_error_statistics(sites_xy, site_values)
        return rmse / float(site_values[~np.isnan(site_values)].std()) + 1e-6


@lru_cache(maxsize=1)
def _get_site_partition(sites_buffer: bytes, max_stored_bytes: int) -> CellPartition:
    """Return the partition whose cells are the sites. The cache lets the variables of a stream share it."""
    sites_xy = np.frombuffer(sites_buffer).reshape(-1, 2)
    return CellPartition(sites_xy, sites_xy, max_stored_bytes)


def get_default_method(sites_xy: np.ndarray) -> InterpolationMethod:
    """Return the method that has no penalty. It is exact if there are too few sites to estimate noise."""
    smoothing = 0.0
    if len(sites_xy) >= MIN_SITES_FOR_SELECTION:
        smoothing = _DEFAULT_RELATIVE_SMOOTHING * _compute_kernel_decrease(_DEFAULT_KERNEL, _DEFAULT_RELATIVE_WIDTH)
    spacing_m = compute_site_spacing(sites_xy)
    width_m = _DEFAULT_RELATIVE_WIDTH * spacing_m
    return InterpolationMethod(_DEFAULT_KERNEL, width_m, smoothing, spot=_RELATIVE_SPOT_RADIUS * spacing_m)


def select_method(sites_xy: np.ndarray, site_values: np.ndarray, constraints: MethodConstraints) -> InterpolationMethod:
    """Return the best-scoring method that satisfies `constraints`."""
    if constraints.kernel == IDW:
        return InterpolationMethod(IDW)
    spacing_m = compute_site_spacing(sites_xy)
    method = _find_best_method(sites_xy, site_values, constraints, spacing_m)
    if method.smoothing and constraints.smoothing is None:
        return method._replace(spot=_RELATIVE_SPOT_RADIUS * spacing_m)
    return method


def _can_select_method(site_values: np.ndarray) -> bool:
    return len(site_values) >= MIN_SITES_FOR_SELECTION and bool(np.ptp(site_values) > 0)


def _list_candidates(constraints: MethodConstraints, spacing_m: float) -> list[InterpolationMethod]:
    """Return each allowed combination of kernel and width, without smoothing."""
    kernels = _AUTO_KERNELS if constraints.kernel == "auto" else (constraints.kernel,)
    if constraints.width:
        return [InterpolationMethod(kernel, constraints.width) for kernel in kernels]
    return [
        InterpolationMethod(kernel, spacing_m * relative_width)
        for kernel in kernels
        for relative_width in _RELATIVE_WIDTHS[kernel]
    ]


def _find_best_method(
    sites_xy: np.ndarray, site_values: np.ndarray, constraints: MethodConstraints, spacing_m: float
) -> InterpolationMethod:
    candidates = _list_candidates(constraints, spacing_m)
    if not _can_select_method(site_values):
        return candidates[0]._replace(smoothing=constraints.smoothing or 0.0)

    normalized_values = (site_values - site_values.mean()) / np.ptp(site_values)
    evaluator = _CandidateEvaluator(sites_xy, normalized_values, spacing_m, constraints.smoothing)
    scored_methods = []
    for candidate in candidates:
        scored_methods += evaluator.score_smoothings(candidate)
    ranked_methods = [method for _, method in sorted(scored_methods)]
    best_method = ranked_methods[0]
    if constraints.kernel == "auto":
        best_method = next(filter(evaluator.is_stable, ranked_methods), best_method)
    if constraints != MethodConstraints() or len(sites_xy) <= MAX_SITES_FOR_FAST_SELECTION:
        return best_method

    refined_method = _refine_method(best_method, sites_xy, normalized_values)
    stretched_method = best_method._replace(stretch=refined_method.stretch, bearing=refined_method.bearing)
    return next(filter(evaluator.is_stable, [refined_method, stretched_method]), best_method)


def _refine_method(
    initial_method: InterpolationMethod, sites_xy: np.ndarray, site_values: np.ndarray
) -> InterpolationMethod:
    """Optimize width, smoothing and anisotropy continuously. Only a large network determines them reliably."""
    from scipy.optimize import minimize

    is_grouped = len(sites_xy) > _MAX_UNGROUPED_REFINEMENT_SITES
    groups = _select_site_groups(sites_xy) if is_grouped else [np.arange(len(sites_xy))]
    evaluated_site_count = sum(len(group) for group in groups)
    # The optimizer multiplies the smoothing, so it must start above 0.
    relative_width = initial_method.width / compute_site_spacing(sites_xy)
    min_smoothing = _RELATIVE_SMOOTHINGS[1] * _compute_kernel_decrease(initial_method.kernel, relative_width)
    initial_smoothing = max(initial_method.smoothing, min_smoothing)

    def decode_method(parameters: np.ndarray) -> InterpolationMethod:
        # Anisotropy is a vector of length log(stretch) at twice the bearing, so that isotropy is not a singularity.
        log_width, log_smoothing, anisotropy_x, anisotropy_y = parameters
        log_stretch = np.hypot(anisotropy_x, anisotropy_y)
        width_factor, smoothing_factor, stretch = np.exp([log_width, log_smoothing, log_stretch]).tolist()
        return InterpolationMethod(
            initial_method.kernel,
            width=initial_method.width * width_factor,
            smoothing=initial_smoothing * smoothing_factor,
            stretch=round(stretch, 2),
            bearing=round(np.degrees(np.arctan2(anisotropy_y, anisotropy_x)) / 2) % 180,
        )

    def score_method(method: InterpolationMethod) -> float:
        errors = [
            RbfSolver(sites_xy[group], method).compute_leave_one_out_errors(site_values[group])[0] for group in groups
        ]
        return evaluated_site_count * float(np.log(np.mean(np.square(errors)) + 1e-16))

    origin = np.zeros(4)
    result = minimize(
        lambda parameters: score_method(decode_method(parameters)),
        origin,
        method="Nelder-Mead",
        bounds=[(-0.7, 0.7), (-5, 3), (-1.5, 1.5), (-1.5, 1.5)],
        options={"maxfev": 40, "initial_simplex": [origin, *np.diag([0.25, 1, 0.35, 0.35])], "fatol": 0.5, "xatol": 1},
    )
    is_improved = result.fun + _REFINEMENT_PENALTY < score_method(initial_method)
    return decode_method(result.x) if is_improved else initial_method


class _CandidateEvaluator:
    """Score candidate methods on one set of site values."""

    def __init__(
        self, sites_xy: np.ndarray, site_values: np.ndarray, spacing_m: float, fixed_smoothing: float | None
    ) -> None:
        self._groups = [(sites_xy[group], site_values[group]) for group in _select_site_groups(sites_xy)]
        self._site_count = min(len(sites_xy), _SITES_PER_GROUP * _MAX_GROUP_COUNT)
        self._spacing_m = spacing_m
        self._fixed_smoothing = fixed_smoothing

    def is_stable(self, method: InterpolationMethod) -> bool:
        """Return whether no site's weight exceeds `_MAX_GAIN` at points one spacing outward from the sites.

        A very smooth kernel can have the best score and still amplify the next outlier many times.
        """
        sites_xy, _ = self._groups[0]
        offsets = sites_xy - sites_xy.mean(axis=0)
        offset_lengths = np.maximum(np.hypot(*offsets.T), 1e-12)
        probes_xy = sites_xy + self._spacing_m * offsets / offset_lengths[:, None]
        weights = RbfSolver(sites_xy, method).compute_cardinal_functions(probes_xy)
        return bool(np.abs(weights).max() <= _MAX_GAIN)

    def score_smoothings(self, candidate: InterpolationMethod) -> list[tuple[float, InterpolationMethod]]:
        """Return (score, method) for `candidate` at each smoothing value. A lower score is better."""
        relative_width = candidate.width / self._spacing_m
        if self._fixed_smoothing is None:
            smoothings = _RELATIVE_SMOOTHINGS * _compute_kernel_decrease(candidate.kernel, relative_width)
            smoothing_ratios = (_RELATIVE_SMOOTHINGS + 0.05) / (_DEFAULT_RELATIVE_SMOOTHING + 0.05)
            penalties = _DOUBLING_PENALTY * np.abs(np.log2(smoothing_ratios))
        else:
            smoothings = np.array([self._fixed_smoothing])
            penalties = np.zeros(1)
        if candidate.kernel == _DEFAULT_KERNEL:
            penalties += _DOUBLING_PENALTY * abs(np.log2(relative_width / _DEFAULT_RELATIVE_WIDTH))
        else:
            penalties += _KERNEL_PENALTY
        group_errors = [
            _compute_mean_squared_errors(sites_xy, site_values, candidate, smoothings)
            for sites_xy, site_values in self._groups
        ]
        scores = self._site_count * np.log(np.mean(group_errors, axis=0) + 1e-16) + penalties
        return [
            (score, InterpolationMethod(candidate.kernel, candidate.width, smoothing))
            for score, smoothing in zip(scores.tolist(), smoothings.tolist(), strict=True)
        ]


def _compute_mean_squared_errors(
    sites_xy: np.ndarray, site_values: np.ndarray, method: InterpolationMethod, smoothings: np.ndarray
) -> np.ndarray:
    """Return the mean squared leave-one-out error at each of `smoothings`, from one eigendecomposition."""
    get_spectrum = _get_cached_spectrum if len(sites_xy) <= MAX_SITES_FOR_FAST_SELECTION else _compute_spectrum
    eigenvalues, eigenvectors = get_spectrum(sites_xy.tobytes(), method)
    inverse_eigenvalues = 1 / (np.maximum(eigenvalues, 1e-14)[:, None] + smoothings)
    coefficients = eigenvectors @ (inverse_eigenvalues * (site_values @ eigenvectors)[:, None])
    inverse_diagonals = np.maximum(eigenvectors**2 @ inverse_eigenvalues, 1e-12)
    errors = coefficients / inverse_diagonals
    # In a nearly singular system, the errors are dominated by rounding.
    condition_numbers = inverse_eigenvalues[0] / inverse_eigenvalues[-1]
    return np.where(condition_numbers < _MAX_CONDITION_NUMBER, (errors**2).mean(axis=0), np.inf)


def _compute_spectrum(sites_buffer: bytes, method: InterpolationMethod) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues and eigenvectors of the kernel matrix, in the subspace orthogonal to the trend.

    The site positions are passed as bytes so that they can be a cache key.
    """
    sites_xy = np.frombuffer(sites_buffer).reshape(-1, 2)
    site_count = len(sites_xy)
    matrix = RbfSolver(sites_xy, method).matrix
    kernel_matrix = matrix[:site_count, :site_count]
    trend_terms = matrix[:site_count, site_count:]
    null_space = np.linalg.qr(trend_terms, mode="complete").Q[:, trend_terms.shape[1] :]
    eigenvalues, eigenvectors = np.linalg.eigh(null_space.T @ kernel_matrix @ null_space)
    return eigenvalues, null_space @ eigenvectors


# A stream repeats the selection on the same sites for every variable and every view.
_get_cached_spectrum = lru_cache(maxsize=64)(_compute_spectrum)


def _compute_kernel_decrease(kernel: str, relative_width: float) -> float:
    """Return the kernel's decrease over one site spacing, which is the unit of relative smoothing."""
    if kernel == "thin_plate":
        return 1 / relative_width**2
    value_at_zero, value_at_spacing = KERNELS[kernel](np.array([0, 1 / relative_width]))
    return float(value_at_zero - value_at_spacing)


def _select_site_groups(sites_xy: np.ndarray) -> list[np.ndarray]:
    """Return arrays of site indices: one with every site, or for a large network a few compact, scattered groups."""
    if len(sites_xy) <= 1.25 * _SITES_PER_GROUP:
        return [np.arange(len(sites_xy))]
    tree = build_kd_tree(sites_xy)
    group_count = min(math.ceil(len(sites_xy) / _SITES_PER_GROUP), _MAX_GROUP_COUNT)
    centers_xy = [np.median(sites_xy[indices], axis=0) for indices in np.array_split(tree.indices, group_count)]
    _, groups = tree.query(centers_xy, _SITES_PER_GROUP)
    return list(groups)
