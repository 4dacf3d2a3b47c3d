"""Seeded sources for the demos and the tests."""
