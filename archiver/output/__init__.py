"""Answers as blocks of text and tables, as JSON, as files and as web pages. Nothing here searches or prints."""
