"""Declared constraints on estimator parameters. The adapter for scikit-learn's private `_param_validation` module."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from sklearn.utils import _param_validation

from somstream.core.errors import ConfigError, format_suggestions

Interval = _param_validation.Interval
StrOptions = _param_validation.StrOptions

POSITIVE_NUMBER = Interval(Real, 0, None, closed="neither")
POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")


def validate_parameter(name: str, value: Any, constraints: Sequence[Any]) -> None:
    """Raise ConfigError unless `value` satisfies one of `constraints`, an entry of `_parameter_constraints`."""
    constraints = [_param_validation.make_constraint(constraint) for constraint in constraints]
    if any(constraint.is_satisfied_by(value) for constraint in constraints):
        return
    for constraint in constraints:
        if isinstance(constraint, StrOptions) and isinstance(value, str):
            raise ConfigError(f'unknown {name} "{value}".{format_suggestions(value, sorted(constraint.options))}')
    expected = " or ".join(str(constraint) for constraint in constraints)
    raise ConfigError(f"{name} must be {expected}, not {value!r}")
