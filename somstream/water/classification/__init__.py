"""Stage 6: the online map and the trophic scale."""
