"""Times the name parser on the titles of a synthetic market, in CPU seconds.

python -m benchmarks.names [--rows 500000]
"""

import time

import pyarrow as pa

from benchmarks.harness import create_parser
from benchmarks.markets import format_as_scraped, generate_market_batches
from carprice.ingest.names import split_names

NAME_COLUMNS = ["make", "model"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    row_count = parser.parse_args().rows
    batches = list(generate_market_batches(row_count))
    input_tables = [pa.table(format_as_scraped(ads)[["title", "url"]]) for ads in batches]

    start = time.process_time()
    parsed_tables = [split_names(table) for table in input_tables]
    cpu_seconds = time.process_time() - start

    title_count = len(pa.concat_tables(input_tables)["title"].unique())
    correct_count = sum(
        (parsed.to_pandas()[NAME_COLUMNS] == expected[NAME_COLUMNS]).all(axis=1).sum()
        for expected, parsed in zip(batches, parsed_tables, strict=True)
    )
    print(
        f"{row_count:,} rows, {title_count:,} distinct titles: {cpu_seconds:.2f} s,"
        f" make and model correct in {correct_count / row_count:.2%}"
    )


if __name__ == "__main__":
    main()
