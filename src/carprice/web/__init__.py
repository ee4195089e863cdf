"""The web pages and the JSON API: a thin layer over `services`."""
