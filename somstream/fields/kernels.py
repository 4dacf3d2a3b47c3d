"""Radial kernels, and the parameters that define an interpolation method."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from somstream.core.errors import InputError, format_suggestions

# Larger exponents produce subnormal numbers, which are very slow.
_MAX_EXPONENT = 30

# Functions of r = distance / width. The signs make each kernel (conditionally) positive definite, so that smoothing is
# added to the diagonal and the kriging variance applies.
KERNELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "exponential": lambda r: _compute_decay(r),
    "matern32": lambda r: (1 + r) * _compute_decay(r),
    "matern52": lambda r: (1 + r * (1 + r / 3)) * _compute_decay(r),
    "gaussian": lambda r: _compute_decay(r * r),
    "multiquadric": lambda r: -np.sqrt(1 + r * r),
    "inverse_multiquadric": lambda r: 1 / np.sqrt(1 + r * r),
    "linear": lambda r: -r,
    "thin_plate": lambda r: r * r * np.log(np.maximum(r, 1e-15)),
}
# Inverse distance weighting. It is selected like a kernel, but has its own solver.
IDW = "idw"


class InterpolationMethod(NamedTuple):
    """A kernel and its parameters, as returned by `Field.method`. `str()` gives a one-line description.

    Attributes
    ----------
    kernel : str
        The name of a radial kernel, or "idw" for inverse distance weighting.
    width : float
        The kernel's length scale in meters.
    smoothing : float
        The value added to the diagonal of the kernel matrix. 0 is exact interpolation.
    stretch : float
        The anisotropy ratio: the kernel's range along `bearing` divided by its range across it.
    bearing : float
        The direction of the anisotropy in degrees clockwise from north.
    spot : float
        The radius in meters within which the smoothing residual is added back, so that the field passes through each
        site's value. 0 disables the correction.

    Examples
    --------
    >>> print(InterpolationMethod("thin_plate", width=1200))
    thin plate kernel, width 1,200 m, exact
    """

    kernel: str
    width: float = 1.0
    smoothing: float = 0.0
    stretch: float = 1.0
    bearing: float = 0.0
    spot: float = 0.0

    def __str__(self) -> str:
        if self.kernel == IDW:
            return "inverse distance weighting"
        rounded_width = float(f"{self.width:.3g}")
        phrases = [f"{self.kernel.replace('_', ' ')} kernel", f"width {rounded_width:,g} m"]
        if self.stretch != 1:
            phrases.append(f"stretched {self.stretch:g}× along {self.bearing:g}°")
        phrases.append(f"smoothing {self.smoothing:.2g}" if self.smoothing else "exact")
        return ", ".join(phrases)

    def scale_coordinates(self, points_xy: np.ndarray) -> np.ndarray:
        """Transform `points_xy` to coordinates in which the kernel is isotropic and has width 1."""
        sin = math.sin(math.radians(self.bearing))
        cos = math.cos(math.radians(self.bearing))
        rotation = np.array([[sin, cos], [cos, -sin]])
        axis_scales = [self.stretch**-0.5, self.stretch**0.5]
        return points_xy @ (rotation * axis_scales / self.width)


def compute_distances(first_xy: np.ndarray, second_xy: np.ndarray) -> np.ndarray:
    """Return pairwise Euclidean distances, of shape (len(first_xy), len(second_xy)), in the dtype of the inputs."""
    x_offsets = first_xy[:, 0, None] - np.ascontiguousarray(second_xy[:, 0])
    y_offsets = first_xy[:, 1, None] - np.ascontiguousarray(second_xy[:, 1])
    # In place, to avoid temporary arrays.
    x_offsets *= x_offsets
    y_offsets *= y_offsets
    x_offsets += y_offsets
    return np.sqrt(x_offsets, out=x_offsets)


def validate_kernel_name(name: str, valid_names: list[str]) -> None:
    if name not in valid_names:
        raise InputError(f'unknown kernel "{name}".{format_suggestions(str(name), valid_names)}')


def _compute_decay(exponent: np.ndarray) -> np.ndarray:
    """Return exp(-exponent), with `exponent` capped at `_MAX_EXPONENT`."""
    result = -exponent
    # Finding the minimum takes a sixth of the time of applying the cap.
    if not result.min(initial=0) >= -_MAX_EXPONENT:
        np.maximum(result, -_MAX_EXPONENT, out=result)
    return np.exp(result, out=result)
