"""The SQLite file of a stream. Every SQL statement is in this package."""
