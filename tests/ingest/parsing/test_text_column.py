import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from carprice.ingest.parsing.regex import MAX_SHORT_ARRAY_LENGTH
from carprice.ingest.parsing.text_column import TextColumn

CELLS = (
    st.none() | st.sampled_from(["", " ", "N/A", " n/a\t", "removed"]) | st.text(" \t\n\xa0\u200ba1²٣-é", max_size=8)
)


@pytest.mark.parametrize("is_status", [False, True])
@given(cell=CELLS)
def test_cell_is_normalized_the_same_alone_and_in_a_long_column(cell, is_status):
    other_cells = [str(number) for number in range(1000, 1001 + MAX_SHORT_ARRAY_LENGTH)]

    alone, among_others = (
        TextColumn.from_cells(pa.array([cell, *cells], pa.string()), is_status=is_status).to_arrow()[0]
        for cells in ([], other_cells)
    )

    assert alone == among_others
