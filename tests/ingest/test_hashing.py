import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from carprice.ingest.hashing import hash_column, hash_rows


@given(st.lists(st.none() | st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=2))
def test_hash_depends_only_on_its_own_cell(cells):
    column = pa.array(cells, pa.string())
    hashes = hash_column(pa.chunked_array([column[:1], column[1:]])).tolist()
    assert hashes == [hash_column(column[index : index + 1])[0] for index in range(len(cells))]
    assert len(set(hashes)) == len(set(cells))


def test_hashes_equal_those_in_existing_databases():
    assert hash_rows([pa.array(["cars.example/listing/1", None]), pa.array([0, 2018])]).tolist() == [
        -5059133894731107860,
        -5332359980317651386,
    ]
