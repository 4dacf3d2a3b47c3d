"""Readers and writers: tables, grids, recordings and models."""
