"""Compute `summary.csv` with pandas, from exported results, for the estuary scale and oxygen in mg/L."""

import numpy as np
import pandas as pd


def assert_summary_equals_pandas(summary, results, timezone, hypoxia_thresholds=None):
    """`hypoxia_thresholds` overrides the default of 2 by (station, variable)."""
    results = results.assign(day=results["time"].dt.tz_convert(timezone).dt.date)
    rows_by_station = dict(list(results.groupby(results["station"].astype(str))))
    assert set(summary["station"].astype(str)) == set(rows_by_station)
    for _, row in summary.iterrows():
        variable = row["variable"]
        rows = rows_by_station[str(row["station"])]
        rows = rows[rows[f"{variable}_flag"].between(1, 3)]
        values = rows[variable]
        expected = [len(values), values.mean(), values.median(), values.quantile(0.9), values.min(), values.max()]
        actual = row[["count", "mean", "median", "p90", "min", "max"]].to_numpy(float)
        np.testing.assert_allclose(actual, expected, rtol=1e-9, err_msg=f"{row['station']} {variable}")
        threshold = (hypoxia_thresholds or {}).get((row["station"], variable), 2)
        is_past = {"chl": values > 20, "do": values < threshold}.get(variable)
        if is_past is None or values.empty:
            assert pd.isna(row["exceedance_days"])
        else:
            assert row["exceedance_days"] == rows["day"][is_past].nunique()
