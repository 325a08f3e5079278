"""Work on an archive that exists: filling, checking, correcting and summarising it."""
