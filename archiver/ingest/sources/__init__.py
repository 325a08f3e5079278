"""Where records come from. A source yields batches, and never meets the store."""
