"""Decodes VINs offline, from their structure and from the stored ads with similar VINs."""
