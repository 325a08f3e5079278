"""One description of each panel, from which `report` makes searches and `kibana` makes saved objects."""
