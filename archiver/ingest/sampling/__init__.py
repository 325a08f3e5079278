"""Samples of the live pool: asking daemons, and adding their answers up into rows."""
