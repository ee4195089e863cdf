"""The estimators that make up the price model."""
