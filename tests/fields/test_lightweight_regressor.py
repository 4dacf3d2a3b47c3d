import numpy as np
import pytest
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from somstream import Field
from somstream.core.errors import InputError

STATIONS_XY = np.random.default_rng(0).random((40, 2)) * 1000
VALUES = 3 + np.sin(STATIONS_XY[:, 0] / 300) * np.cos(STATIONS_XY[:, 1] / 400)
CELLS_XY = np.random.default_rng(1).random((25, 2)) * 1000


@pytest.mark.parametrize("log", [False, True])
def test_predict_equals_cell_values(log):
    field = Field(STATIONS_XY, CELLS_XY, log=log).fit(VALUES)
    assert field.predict(CELLS_XY) == pytest.approx(field.values, rel=1e-4)
    assert Field(log=log).fit(STATIONS_XY, VALUES).predict(CELLS_XY) == pytest.approx(field.predict(CELLS_XY))


def test_clone_has_parameters_but_no_values():
    cloned_field = clone(Field(STATIONS_XY, CELLS_XY, kernel="linear").fit(VALUES))
    assert is_regressor(cloned_field)
    with pytest.raises(NotFittedError):
        cloned_field.predict(CELLS_XY)
    assert cloned_field.fit(VALUES).method.kernel == "linear"


def test_field_is_cross_validated_and_searched():
    assert cross_val_score(Field(), STATIONS_XY, VALUES, cv=3).mean() > 0.9
    search = GridSearchCV(Field(cells_xy=CELLS_XY), {"kernel": ["idw", "matern52"]}, cv=3).fit(STATIONS_XY, VALUES)
    assert search.best_estimator_.method.kernel == "matern52"
    assert search.best_estimator_.values.shape == (25,)


def test_unknown_parameter_is_rejected():
    with pytest.raises(InputError, match=r'no parameter "kernal"\. Nearest: "kernel"'):
        Field().set_params(kernal="idw")
