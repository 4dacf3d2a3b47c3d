"""Convert vendor JSON payloads to flat records. To add a format, see `registry`.

This package imports no NumPy, because config validation uses it.
"""
