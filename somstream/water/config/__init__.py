"""The TOML schema of a water stream, with one module per section. No module here imports NumPy."""
