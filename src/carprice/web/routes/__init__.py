"""One module per resource, each with an `api` router and a `pages` router. The pages work without JavaScript."""
