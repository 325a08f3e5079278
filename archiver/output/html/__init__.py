"""Answers as HTML, for the report, the web site and mail."""
