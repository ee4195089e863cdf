"""Finds records in the visible HTML of a page."""
