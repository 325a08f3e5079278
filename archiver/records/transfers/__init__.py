"""File transfers: their model, and the rules that derive each field from a transfer record."""
