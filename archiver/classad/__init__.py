"""ClassAd text to plain values: forms, expressions, secrets and limits."""
