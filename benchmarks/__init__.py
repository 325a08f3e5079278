"""Measurements, and the workload that they share with the tests. Run one with `python -m benchmarks.NAME`."""
