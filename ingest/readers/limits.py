"""Size limits on input, and batch sizes. Each limit is far above what a listings file needs."""

from carprice.core.errors import CarpriceError

MB = 1_000_000

MAX_CELL_BYTES = 1 * MB
MAX_LINE_CHARACTERS = 4 * MB
MAX_COLUMN_COUNT = 2_000
MAX_DECOMPRESSED_BYTES = 20_000 * MB
# Listings compress about tenfold, and a file of one repeated row two or three hundredfold.
MAX_COMPRESSION_RATIO = 500
MAX_ARCHIVE_DEPTH = 3
# These formats are held in memory, whereas CSV, JSON Lines, XML and Parquet are streamed.
MAX_WORKBOOK_BYTES = 1_500 * MB  # decompressed
MAX_JSON_CHARACTERS = 300 * MB
MAX_TEXT_CHARACTERS = 50 * MB  # fixed-width tables and classified ads
MAX_ENCODING_DETECTION_BYTES = 100 * MB  # held in memory once, before the file is streamed
MAX_XML_RECORD_CHARACTERS = 4 * MB
MAX_XML_DEPTH = 100
MAX_NESTED_CELL_CHARACTERS = 100_000
MAX_NESTED_CELL_KEYS = 300

BATCH_ROWS = 50_000
BATCH_BYTES = 6 * MB
# A batch parses each distinct cell once, so larger ones are faster. The first is small, since loading waits for it.
LATER_BATCH_SIZE_FACTOR = 3


def build_size_error(subject: str, limit: int, advice: str) -> CarpriceError:
    """Return the error for a `subject` that exceeds `limit` bytes or characters."""
    return CarpriceError(f"{subject} is over the limit of {limit // MB:,} MB. {advice}")
