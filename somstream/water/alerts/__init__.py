"""Stage 7: the alert rules, and the manager that records their transitions."""
