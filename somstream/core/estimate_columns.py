"""The names of the result columns that hold estimates, for producers and for the readers of results."""

# A variable's name with these suffixes gives the columns of its estimate and of the ends of the 90% interval.
ESTIMATE_SUFFIXES = ("_estimate", "_estimate_low", "_estimate_high")
