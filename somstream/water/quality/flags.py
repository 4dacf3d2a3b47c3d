"""QARTOD flags, the tests that set them, and the QC code that combines both in one integer."""

from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache

import numpy as np

FLAG_GOOD = 1
FLAG_UNKNOWN = 2
FLAG_SUSPECT = 3
FLAG_FAIL = 4
FLAG_MISSING = 9

# A QC code is `flag * QC_FLAG_MULTIPLIER + test`, so that the maximum of several codes is the worst result.
QC_FLAG_MULTIPLIER = 16


class QualityTest(IntEnum):
    """The test that set a flag. The `qc` column stores these names in lower case."""

    NONE = 0
    GAP = 1
    LOCATION = 2
    CLIMATOLOGY = 3
    RATE_OF_CHANGE = 4
    SPIKE = 5
    FLAT_LINE = 6
    GROSS_RANGE = 7
    # The remaining tests apply to the whole sonde.
    MOVED_SONDE = 8
    OUT_OF_WATER = 9
    MAINTENANCE = 10
    # Not a test of ours: the provider of the data flagged this value.
    PROVIDER = 11
    # Nor is this: an edit set the flag.
    OPERATOR = 12
    # The time is that of arrival, and the value had been queued.
    QUEUED = 15


def build_qc_code(flag: int, test: QualityTest = QualityTest.NONE) -> int:
    return flag * QC_FLAG_MULTIPLIER + test.value


MIN_FAILING_QC_CODE = build_qc_code(FLAG_FAIL)
QC_OUT_OF_BOUNDS = build_qc_code(FLAG_FAIL, QualityTest.LOCATION)
QC_MOVED_SONDE = build_qc_code(FLAG_FAIL, QualityTest.MOVED_SONDE)
QC_SHIFTED_SONDE = build_qc_code(FLAG_SUSPECT, QualityTest.MOVED_SONDE)
QC_OUT_OF_WATER = build_qc_code(FLAG_FAIL, QualityTest.OUT_OF_WATER)
QC_MAINTENANCE = build_qc_code(FLAG_FAIL, QualityTest.MAINTENANCE)


class CodeFormatter:
    """Formats one code per variable as one text per row, such as "chl:spike do:flat_line".

    `format_item(variable, code)` gives the text of a nonzero code. The default is the variable's name.
    """

    def __init__(
        self, variables: list[str], format_item: Callable[[str, int], str] = lambda variable, code: variable
    ) -> None:
        @lru_cache(maxsize=4096)
        def format_row(codes: bytes) -> str:
            return " ".join(format_item(name, code) for name, code in zip(variables, codes, strict=True) if code)

        self._format_row = format_row
        self._row_dtype = np.dtype(f"V{len(variables)}")

    def format_rows(self, codes: np.ndarray) -> np.ndarray:
        """Return a text column for `codes`, which has shape (rows, variables) and one byte per item."""
        texts = np.empty(len(codes), object)
        texts.fill("")
        if np.count_nonzero(codes):
            has_code = codes.any(axis=1)
            texts[has_code] = list(map(self._format_row, codes[has_code].view(self._row_dtype).ravel().tolist()))
        return texts


def format_test_result(variable: str, test: int) -> str:
    """Return one item of the `qc` column, such as "chl:spike"."""
    return f"{variable}:{QualityTest(test).name.lower()}"


def parse_stored_qc_code(variable: str, flag: int, qc_text: str) -> int:
    """Return the QC code of `variable` from its stored flag and the row's `qc` column."""
    test_names = dict(item.split(":") for item in qc_text.split())
    return build_qc_code(flag, QualityTest[test_names.get(variable, "none").upper()])
