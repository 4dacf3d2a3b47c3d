"""Encode and decode published fields. Each cell is one byte, and 0 means land or unknown.

To decode a retained `field/<variable>` or `field/trophic` message, pass its payload to
`somstream.core.packing.unpack`, and the result to a function of this module. Row 0 of an image is the northernmost.
"""

import numpy as np

from somstream.core.pipeline import View

# Codes 1 to 255 divide the range from `low` to `high` into this many steps.
_STEP_COUNT = 254


def quantize_image(image: np.ndarray, *, log: bool = False) -> View:
    """Encode an image in equal steps between its minimum and its maximum.

    Parameters
    ----------
    image : ndarray of shape (n_rows, n_columns)
        The values, with NaN for land or unknown.
    log : bool, default=False
        Whether `image` holds log10 values.

    Returns
    -------
    raster : dict
        `cells` (uint8, with the shape of `image`), `log`, and the range `low` to `high`. The range is in the field's
        unit, even with `log`.

    Examples
    --------
    >>> import numpy as np
    >>> raster = quantize_image(np.array([[0.0, 1.0, 2.0, np.nan]]), log=True)
    >>> raster["cells"].tolist(), raster["low"], raster["high"]
    ([[1, 128, 255, 0]], 1.0, 100.0)
    """
    low = float(np.fmin.reduce(image, axis=None))
    high = float(np.fmax.reduce(image, axis=None))
    if np.isnan(low):
        low = 0.0
        high = 0.0
    steps_per_unit = _STEP_COUNT / (high - low) if high - low > 1e-30 else 0.0
    # Add 1 to skip code 0, and 0.5 to round. `fmax` maps NaN to 0.
    codes = (image - low) * steps_per_unit + 1.5
    cells = np.fmax(codes, 0).astype(np.uint8)
    return {"cells": cells, "log": log, "low": 10**low if log else low, "high": 10**high if log else high}


def field_image(view: View) -> np.ndarray:
    """Decode the values of a `field/<variable>` view.

    Parameters
    ----------
    view : dict
        The unpacked message. The keys `cells`, `low`, `high` and `log` are used.

    Returns
    -------
    image : ndarray of shape (n_rows, n_columns)
        float32 values in `view["unit"]`, with NaN for land or unknown.

    Examples
    --------
    >>> import numpy as np
    >>> view = {"cells": np.array([[0, 1, 128, 255]], np.uint8), "low": 1.0, "high": 100.0, "log": True}
    >>> field_image(view).tolist()
    [[nan, 1.0, 10.0, 100.0]]
    """
    create_levels = np.geomspace if view["log"] else np.linspace
    levels = create_levels(view["low"], view["high"], _STEP_COUNT + 1)
    values_by_code = np.append(np.nan, levels).astype(np.float32)
    return values_by_code[view["cells"]]


def uncertainty_image(view: View) -> np.ndarray:
    """Decode the standard error of a `field/<variable>` view, at the resolution of the field.

    Parameters
    ----------
    view : dict
        The unpacked message. The keys `cells` and `uncertainty` are used.

    Returns
    -------
    image : ndarray of shape (n_rows, n_columns)
        One standard error as float32: a multiplicative factor if `view["log"]`, and otherwise in `view["unit"]`.
        It is NaN for land or unknown, and in every cell while there are too few stations to estimate the error.

    Examples
    --------
    >>> import numpy as np
    >>> uncertainty = quantize_image(np.array([[0.5, 2.0]])) | {"stride": 2}
    >>> view = {"cells": np.array([[9, 9, 9, 0]], np.uint8), "uncertainty": uncertainty}
    >>> uncertainty_image(view).tolist()
    [[0.5, 0.5, 2.0, nan]]
    """
    row_count, column_count = view["cells"].shape
    stride = view["uncertainty"]["stride"]
    coarse_image = field_image(view["uncertainty"])
    image = coarse_image.repeat(stride, axis=0).repeat(stride, axis=1)[:row_count, :column_count]
    return np.where(view["cells"] > 0, image, np.float32(np.nan))


def class_image(view: View) -> np.ndarray:
    """Decode the classes of a `field/trophic` view.

    Parameters
    ----------
    view : dict
        The unpacked message. The key `cells` is used.

    Returns
    -------
    image : ndarray of shape (n_rows, n_columns)
        int16 indices into `view["classes"]`, with -1 for land or unknown.

    Examples
    --------
    >>> import numpy as np
    >>> view = {"cells": np.array([[0, 1, 2]], np.uint8), "classes": ["low", "high"]}
    >>> class_image(view).tolist()
    [[-1, 0, 1]]
    """
    return view["cells"].astype(np.int16) - 1
