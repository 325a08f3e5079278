"""Reads the history of a remote schedd or startd."""
