"""The question `query`: the records that a filter and a constraint select."""
