"""Looks up queued jobs in the pool, in a process of its own. Callers use `lookup` and `model`."""
