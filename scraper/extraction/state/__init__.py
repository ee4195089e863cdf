"""Decodes the data that a page embeds for its scripts, and finds the records in it."""
