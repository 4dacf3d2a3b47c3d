"""Shared by every layer: errors, config sections, tables, packing, checkpoints and the pipeline contract."""
