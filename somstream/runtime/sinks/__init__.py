"""At-least-once delivery of stored rows to external services."""
