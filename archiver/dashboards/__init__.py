"""One description of each panel, and the saved objects, searches and pages that are made from it."""
