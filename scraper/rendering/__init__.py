"""Renders pages in Chromium. Only `browser` and `page_network` import Playwright."""
