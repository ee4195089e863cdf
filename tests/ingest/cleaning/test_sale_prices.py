import pytest

ROWS = "Ford,2018,9500 USD,8900 USD\nKia,2017,7000 USD,\nAudi,2019,21000 USD,0\n"


@pytest.mark.parametrize("headers", ["price,sale_price", "price.amount,sale_price.amount", "Regular Price,Sale Price"])
def test_sale_price_replaces_the_regular_price_where_present(clean, headers):
    result = clean(f"make,year,{headers}\n{ROWS}", "US")
    assert result["price"] == [8900, 7000, 21_000]
    assert result["price_kind"] == ["asking"] * 3
    assert result["extras"] == [None] * 3


def test_sale_price_of_an_xml_feed_is_the_asking_price(clean):
    item = "<item><g:brand>Ford</g:brand><g:year>2018</g:year><g:price>9500 USD</g:price>{}</item>"
    items = item.format("<g:sale_price>8900 USD</g:sale_price>") + item.format("")
    feed = f'<rss xmlns:g="http://base.google.com/ns/1.0"><channel>{items}</channel></rss>'
    assert clean(feed, "US", name="feed.xml")["price"] == [8900, 9500]


@pytest.mark.parametrize(
    ("headers", "column_map"),
    [
        ("asking price,sale price", {}),
        ("price,sale_price", {"sale_price": "extras"}),
        ("price,sale_price", {"price": "price"}),
    ],
)
def test_explicit_asking_price_is_not_replaced(clean, headers, column_map):
    assert clean(f"make,year,{headers}\n{ROWS}", "US", column_map=column_map)["price"] == [9500, 7000, 21_000]


def test_single_sale_price_column_is_the_price(clean):
    assert clean("make,year,sale price\nFord,2018,9500\n", "US")["price"] == [9500]
