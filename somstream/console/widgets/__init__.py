"""Reusable Qt widgets and drawing helpers, from which the panels are built."""
