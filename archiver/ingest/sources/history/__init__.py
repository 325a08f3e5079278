"""History read from a remote schedd or startd."""
