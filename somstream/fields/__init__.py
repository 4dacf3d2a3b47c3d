"""Spatial interpolation of station values, offline and in a running stream.

A station is a position that reports values. A site is one station, or several that nearly coincide. A cell is a
position at which the field is evaluated. Arrays named `*_xy` have shape (n, 2) and hold x and y in meters.
"""
