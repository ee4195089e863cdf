"""Updates a model with one night's changes, at a cost that depends on those changes."""
