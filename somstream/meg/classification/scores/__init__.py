"""Incremental scores. Each module holds one `base.Scorer`, and `registry` lists the scorers of each paradigm."""
