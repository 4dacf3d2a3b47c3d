"""Stage 4: quality control, which gives each value a QARTOD flag."""
