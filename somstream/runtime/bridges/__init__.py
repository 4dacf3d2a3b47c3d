"""Bridges convert the live data of an acquisition system to the messages of a MEG stream."""
