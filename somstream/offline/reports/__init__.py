"""HTML reports and figures for `train`, `classify` and `replay`."""
