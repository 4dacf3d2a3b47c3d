"""The water stream: from payloads and tables to results, fields and alerts. Start reading at `pipeline`."""
