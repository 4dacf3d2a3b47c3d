"""Learned outputs for continuous series: estimates of missing values, hypoxia probability and oxygen sensor faults."""
