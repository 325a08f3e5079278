"""The documents: pydantic models that declare each field once, and the rules that fill them."""
