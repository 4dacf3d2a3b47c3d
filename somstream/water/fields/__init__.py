"""Interpolated fields of the latest station values. They are computed per view or area sample, not per reading."""
