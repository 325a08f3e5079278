"""The search server: connection, templates, bulk writer and searches."""
