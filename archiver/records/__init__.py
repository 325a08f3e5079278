"""The documents: pydantic models that declare each field once, and the rules that fill them.

In the rules, `job` is an ad's valid known attributes in HTCondor's spelling, `values` is the whole ad in lower case,
and `fields` is what has been derived so far.
"""
