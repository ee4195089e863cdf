"""The fields that ads are compared on, their prior m probabilities, and their encoding as integers."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from carprice.ingest.arrays import cast_to_int64, factorize_column
from carprice.ingest.hashing import hash_column

VERSION_GROUP = "version"
LOCATION_GROUP = "location"
EXTRAS_GROUP = "extras"


class Field(NamedTuple):
    name: str
    m_probabilities: tuple[float, float]  # that two ads of one car agree: with one seller, and after a resale
    group: str | None = None  # of correlated fields, only the first that agrees counts; extras all count
    step: int = 0  # numbers are rounded to a multiple of this before they are compared


TRIM = Field("trim", (0.97, 0.93), VERSION_GROUP)
FIELDS = (
    Field("url", (0.2, 0.01)),
    Field("title", (0.5, 0.2), VERSION_GROUP),
    TRIM,
    Field("power_kw", (0.95, 0.95), VERSION_GROUP, step=5),
    Field("engine_cc", (0.97, 0.97), VERSION_GROUP, step=100),
    Field("consumption_l_per_100km", (0.85, 0.8), VERSION_GROUP, step=1),
    Field("body", (0.9, 0.9), VERSION_GROUP),
    Field("fuel", (0.99, 0.99)),
    Field("transmission", (0.99, 0.99)),
    Field("registration_month", (0.98, 0.98)),
    Field("owners", (0.97, 0.7)),
    Field("city", (0.93, 0.3), LOCATION_GROUP),
    Field("region", (0.97, 0.8), LOCATION_GROUP),
    Field("seller_type", (0.97, 0.6)),
    Field("price", (0.5, 0.01)),
)

MAX_EXTRA_FIELDS = 16
# The m probabilities of an extra depend on its type.
M_COLOR = (0.99, 0.97)
M_GRADE = (0.97, 0.5)  # a condition grade, or a count of doors
M_AMOUNT = (0.5, 0.05)  # a count of views
M_TEXT = (0.95, 0.1)  # a dealer's name
COLOR_KEY_PATTERN = r"colou?r|farbe|couleur|kleur|kolor|f[äa]rg|farve|цвет|^cor$|^renk$|paint|interior"
GRADE_PATTERN = r"^\d\d?([.,]\d)?$"
AMOUNT_PATTERN = r"^\W*\d"


def encode_fields(ads: pa.Table) -> tuple[list[Field], np.ndarray]:
    """Return the fields that any ad has, and their codes with shape (n_ads, n_fields). A missing value is 0."""
    present_fields = [field for field in FIELDS if ads[field.name].null_count < len(ads)]
    columns = {field: _encode_column(ads[field.name], field) for field in present_fields}
    columns |= _encode_extras(ads["extras"])
    values = np.array(list(columns.values()), np.int32).reshape(len(columns), len(ads))
    return list(columns), np.ascontiguousarray(values.T)


def _encode_column(column: pa.ChunkedArray, field: Field) -> np.ndarray:
    if field.name == "url":  # nearly all are distinct, so hashing is faster than dictionary encoding
        return hash_column(column).astype(np.int32)
    if field.step:
        return factorize_column(pc.round(pc.divide(column.cast(pa.float64()), field.step)))
    if not pa.types.is_string(column.type):
        return factorize_column(column)
    encoded = pc.dictionary_encode(column.combine_chunks())
    lowercase_codes = np.append(factorize_column(pc.utf8_lower(encoded.dictionary)), 0)
    return lowercase_codes[encoded.indices.fill_null(-1).to_numpy()]


def _encode_extras(extras: pa.ChunkedArray) -> dict[Field, np.ndarray]:
    """Encode the most frequent keys of the JSON objects in `extras` as fields, each with shape (n_ads,)."""
    documents = pc.dictionary_encode(extras.combine_chunks())
    if not len(documents.dictionary):
        return {}
    # Splitting the text into members is far faster than parsing it, and sufficient to test equality.
    compact = pc.replace_substring(pc.utf8_slice_codeunits(documents.dictionary, 2, -2), '", "', '","')
    member_lists = pc.split_pattern(compact, '","')
    members = pc.dictionary_encode(member_lists.flatten())
    key_values = pc.extract_regex(pc.utf8_lower(members.dictionary), r'^(?P<key>.*?)": ?"(?P<value>.*)')
    keys = pc.struct_field(key_values, "key")
    values = pc.struct_field(key_values, "value")
    m_probabilities = _get_extra_m_probabilities(keys, values)
    value_codes = factorize_column(values)

    # These three have one element per occurrence of a member in a distinct document.
    member_index = members.indices.to_numpy()
    document_index = pc.list_parent_indices(member_lists).to_numpy()
    key_codes = factorize_column(keys)[member_index]

    document_of_ad = documents.indices.fill_null(-1).to_numpy()
    key_counts = np.bincount(key_codes)
    frequent_key_codes = (np.argsort(-key_counts[1:], kind="stable") + 1)[:MAX_EXTRA_FIELDS]
    columns = {}
    for key_code in frequent_key_codes:
        occurrences = np.flatnonzero(key_codes == key_code)
        key_members = member_index[occurrences]
        name = keys[key_members[0]].as_py()
        # Cleaning keeps a field's raw text under the field's name, which is no independent evidence.
        # Sellers rewrite a description when they repost an ad, and dealers repeat one across their cars.
        if name not in ("description_terms", *(field.name for field in FIELDS)):
            column = np.zeros(len(documents.dictionary) + 1, np.int32)
            column[document_index[occurrences]] = value_codes[key_members]
            field = Field(name, tuple(m_probabilities[key_members].mean(axis=0)), EXTRAS_GROUP)
            columns[field] = column[document_of_ad]
    return columns


def _get_extra_m_probabilities(keys: pa.Array, values: pa.Array) -> np.ndarray:
    """Return the m probabilities of each key and value, with shape (len(keys), 2)."""
    patterns = ((keys, COLOR_KEY_PATTERN), (values, GRADE_PATTERN), (values, AMOUNT_PATTERN))
    conditions = [cast_to_int64(pc.match_substring_regex(texts, pattern)) > 0 for texts, pattern in patterns]
    type_index = np.select(conditions, range(len(patterns)), default=len(patterns))
    return np.array([M_COLOR, M_GRADE, M_AMOUNT, M_TEXT])[type_index]
