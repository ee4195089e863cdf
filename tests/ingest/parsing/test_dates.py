from datetime import UTC, datetime

import pyarrow as pa
import pytest

from carprice.ingest.parsing.dates import DateColumn
from carprice.ingest.parsing.text_column import TextColumn


@pytest.mark.parametrize(("text", "expected_time"), [
    ("2021-04-19T11:46:44-0500", "2021-04-19 16:46:44"),
    ("2022-05-09 21:15:28.464897", "2022-05-09 21:15:28"),
    ("Tue Dec 16 2014 12:30:00 GMT-0800 (PST)", "2014-12-16 20:30"),
    ("24-03-2016 11:52", "2016-03-24 11:52"),
    ("03/04/21 1:05 PM", "2021-04-03 13:05"),
    ("4/23/2021", "2021-04-23"),
    ("7th April 2022", "2022-04-07"),
    ("20 Ekim 2021", "2021-10-20"),
    ("2021年4月3日", "2021-04-03"),
    ("20210403", "2021-04-03"),
    ("1617408000000", "2021-04-03"),
    ("44289", "2021-04-03"),
    ("15 sept. 14:23", "2021-09-15 14:23"),
    ("5 мая", "2022-05-05"),
    ("3 days ago", "2022-06-11"),
    ("Gestern, 14:23", "2022-06-13"),
    ("31/02/2021", None),
    ("1970-01-01", None),
    ("soon", None),
])  # fmt: skip
def test_date_is_parsed_to_timestamp(text, expected_time):
    today = datetime(2022, 6, 14, tzinfo=UTC).timestamp()
    seconds = DateColumn(TextColumn.from_cells(pa.array([text, None, "2020-01-01"]))).to_timestamps("dmy", today)[0]
    expected_seconds = (
        datetime.fromisoformat(expected_time).replace(tzinfo=UTC).timestamp() if expected_time else float("nan")
    )
    assert seconds == pytest.approx(expected_seconds, abs=0, nan_ok=True)
