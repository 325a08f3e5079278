"""The questions about one task: when it lived, how far along it is, and how its steps spent their time."""
