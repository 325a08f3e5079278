"""Questions to the archive. Each takes a `Filter` and returns a typed answer."""
