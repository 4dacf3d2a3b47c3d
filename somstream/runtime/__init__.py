"""Processes, sockets and disks: everything that runs a pipeline, for any stream type."""
