"""Revisable history: operator edits, and the recomputation of what they or late readings make stale."""
