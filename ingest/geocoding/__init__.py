"""Finds the coordinates of towns offline."""
