import pytest

from carprice.scraper.crawl.item_keys import ItemKeys, merge_repeated_items

ITEM = {"source_id": "7", "url": "https://cars.example/7", "title": "VW Golf", "odometer": "5000 km", "price": "9000"}


@pytest.mark.parametrize(
    ("item", "stored_key"),
    [
        (ITEM, "7"),
        ({"url": "https://cars.example/7", "vin": "WVW"}, "https://cars.example/7"),
        ({"title": "VW Golf", "year": "2018"}, '["VW Golf", null, null, "2018", null]'),
    ],
)
def test_keys_have_the_format_that_the_first_release_stored(item, stored_key):
    assert ItemKeys([stored_key]).assign_key(item) == stored_key


@pytest.mark.parametrize(
    ("changes", "expected_count"),
    [
        ({"odometer": "6000 km"}, 2),
        ({"price": "9500"}, 2),
        ({"url": "https://cars.example/8"}, 2),
        ({"url": "https://cars.example/7?promoted=1"}, 1),
        ({"title": "VW Golf Comfortline", "fuel": "diesel"}, 1),
    ],
)
def test_items_with_one_id_merge_only_if_they_agree(changes, expected_count):
    assert len(merge_repeated_items([ITEM, ITEM | changes, ITEM, ITEM | changes])) == expected_count


def test_keys_do_not_depend_on_the_next_crawls_order():
    items = [ITEM | {"odometer": f"{index} km"} for index in range(3)]
    keys = list(map(ItemKeys().assign_key, items))
    assert len(set(keys)) == 3
    assert list(map(ItemKeys(keys).assign_key, reversed(items))) == keys[::-1]
