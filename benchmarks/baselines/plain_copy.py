"""Copies all listings to a CSV file: python -m benchmarks.baselines.plain_copy DATABASE_URL FILE"""

import sys
from contextlib import closing
from pathlib import Path

import psycopg2

if __name__ == "__main__":
    database_url, output_path = sys.argv[1:]
    with (
        closing(psycopg2.connect(database_url, options="-c jit=off")) as connection,
        Path(output_path).open("wb") as output,
    ):
        connection.cursor().copy_expert("COPY (SELECT * FROM carprice.listings) TO STDOUT (FORMAT csv, HEADER)", output)
