"""Feature extraction, encoding and imputation."""
