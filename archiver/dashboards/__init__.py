"""One description of each panel. `queries.panels` searches by it, and `kibana` makes saved objects of it."""
