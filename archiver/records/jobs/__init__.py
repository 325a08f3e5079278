"""Jobs and attempts: their models, and the rules that derive each field from an ad."""
