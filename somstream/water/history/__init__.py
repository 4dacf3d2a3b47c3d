"""Answers to the console's queries for stored readings, alerts and edits."""
