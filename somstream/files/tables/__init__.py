"""Delimited text and workbooks. Start with `reader` for input and `serializers` for output."""
