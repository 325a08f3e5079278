"""The models of the snapshots, events and trends."""
