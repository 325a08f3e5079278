"""The question `report`: the panels of a dashboard, as tables."""
