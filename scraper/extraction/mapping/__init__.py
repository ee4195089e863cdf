"""Decides which columns of a table hold which fields."""
