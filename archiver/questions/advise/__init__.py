"""The question `advise`: what jobs should request next time."""
