"""Reads back which ads share a listing."""


def get_clusters(query):
    """Return each listing as its ads' concatenated source IDs, such as ["ab", "c"]."""
    rows = query("SELECT array_agg(source_id ORDER BY source_id) AS ids FROM ads GROUP BY listing_id ORDER BY 1")
    return ["".join(row["ids"]) for row in rows]
