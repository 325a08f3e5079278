"""Writes the files of a checkout that are made from declarations in the code. `make generate` runs this package."""
