"""scikit-learn's regressor protocol, for a class whose import must not load scikit-learn, which takes 130 MB."""

from abc import ABC, abstractmethod
from inspect import signature
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from somstream.core.errors import InputError, format_suggestions


class LightweightRegressor(ABC):
    """A subclass stores each constructor argument, unchanged, in an attribute of the same name."""

    @abstractmethod
    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return a value for each row of `X`."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments.

        Parameters
        ----------
        deep : bool, default=True
            Present for compatibility with scikit-learn.

        Returns
        -------
        params : dict
            The arguments by name.
        """
        return {name: getattr(self, name) for name in signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change constructor arguments, and discard what was fitted.

        Parameters
        ----------
        **params : dict
            The new arguments by name.

        Returns
        -------
        self : object
        """
        current_params = self.get_params()
        for name in params.keys() - current_params.keys():
            hint = format_suggestions(name, current_params)
            raise InputError(f'{type(self).__name__} has no parameter "{name}".{hint}')
        self.__dict__ = vars(type(self)(**current_params | params))
        return self

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """Return the coefficient of determination of the predictions.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Test inputs.
        y : array-like of shape (n_samples,)
            Their true values. NaN and masked values are left out.

        Returns
        -------
        score : float
            R², which is at most 1.
        """
        from sklearn.metrics import r2_score

        true_values = np.ma.masked_invalid(y)
        return float(r2_score(true_values.compressed(), self.predict(X)[~np.ma.getmaskarray(true_values)]))

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"this {type(self).__name__} instance has no values yet: call fit first")

    @abstractmethod
    def __sklearn_is_fitted__(self) -> bool: ...

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, Tags, TargetTags

        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())
