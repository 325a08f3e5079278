"""The bulk writer. Only the pipeline calls it."""
