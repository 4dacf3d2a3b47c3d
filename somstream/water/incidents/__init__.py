"""Incidents: related alerts are grouped, and people are notified of each group according to its present state."""
