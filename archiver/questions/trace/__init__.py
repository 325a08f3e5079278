"""The question `trace`: where a workflow's time went."""
