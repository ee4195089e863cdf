"""Read queries of the pages and the API. They need only the SELECT privilege."""
