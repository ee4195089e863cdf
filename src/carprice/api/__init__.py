"""The Python API. Its public names are attributes of the `carprice` package."""
