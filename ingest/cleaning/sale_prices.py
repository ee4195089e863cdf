"""Finds a feed's discounted price column, such as `sale_price` beside `price`."""

from collections.abc import Collection
from itertools import product

from carprice.ingest.parsing.lexicon import parse_entries
from carprice.ingest.schema_inference.column_mapping import EXTRAS, TableMapping
from carprice.ingest.schema_inference.headers import parse_header
from carprice.ingest.vocabulary import load_vocabulary

SALE_PRICE_FIELD = "sale_price"


def map_sale_price_column(table_mapping: TableMapping, mapped_headers: Collection[str]) -> None:
    """Map a pair of a regular and a discounted price column to `price` and SALE_PRICE_FIELD.

    The two headers must otherwise be equal, as `price.amount` and `sale_price.amount` are, so they share a unit.
    The user's `mapped_headers` keep their fields.
    """
    # Beside a sale date, a "sale price" is the amount that was paid.
    if table_mapping.get_mappings(SALE_PRICE_FIELD, "sold_at"):
        return
    mapped_keys = {parse_header(header).key for header in mapped_headers}
    candidates = {parse_header(mapping.header).key: mapping for mapping in table_mapping.get_mappings("price", EXTRAS)}
    for regular_name, sale_name in product(_load_keys("regular_price"), _load_keys("sale_price")):
        for regular_key, regular in candidates.items():
            sale_key = regular_key.replace(regular_name, sale_name)
            sale = candidates.get(sale_key)
            if (
                sale
                and {regular.field, sale.field} == {"price", EXTRAS}
                and mapped_keys.isdisjoint([regular_key, sale_key])
            ):
                regular.field = "price"
                sale.field = SALE_PRICE_FIELD
                sale.add_remark(f'replaces "{regular.header}" where it has a price')
                return


def _load_keys(term_list: str) -> list[str]:
    return [parse_header(entry).key for entry in parse_entries(load_vocabulary("feeds")[term_list])]
