"""The question `why`: why jobs are not running."""
