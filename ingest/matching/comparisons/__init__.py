"""Fellegi-Sunter comparisons: each gives a Bayes factor, the m probability over the u probability."""
