"""The sources of records. A source yields batches, and never calls the search server."""
