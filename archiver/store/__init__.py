"""The search server: the client, the archive that is read through it, templates and the bulk writer."""
