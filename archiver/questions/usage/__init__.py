"""The question `usage`: who used what."""
