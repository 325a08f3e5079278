"""HTCondor itself: its bindings, its collectors and its codes."""
