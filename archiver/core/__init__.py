"""Plumbing that knows nothing of HTCondor or the search server."""
