"""Offline processing of files: training, classification, interpolation and reports."""
