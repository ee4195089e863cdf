"""Each site parser against small pages in its site's format, including misleading values."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from carprice.config.searches import Search
from carprice.core.errors import CarpriceError
from carprice.scraper.crawl.search_state import SearchCrawl
from carprice.scraper.parsing.document import Document
from carprice.scraper.sites.css_selectors import validate_selectors
from carprice.scraper.sites.registry import SITES, UnrecognizedPageError, get_site, parse_result_page
from tests.support import mock_pages as pages
from tests.support.mock_pages import Car, render_html, render_json_ld, render_next_data

GOLF = Car("a1", "Volkswagen", "Golf", 2019, 74_983, 23_980)


def parse_page(text, url="https://cars.example/search", **search):
    return parse_result_page(Document(text, url), Search(url, **search))[1]


def parse_single_ad(text, **options):
    [ad] = parse_page(text, **options).ads
    return ad


def has_fields(ad, **fields):
    return {name: ad.get(name) for name in fields} == fields


def render_autoscout24_item(**changes):
    return render_next_data({"listings": [pages.build_autoscout24_listing(GOLF) | changes], "numberOfResults": 1})


@pytest.mark.parametrize(
    ("country", "formatted_price", "expected_currency"),
    [("ca", "33 490 $", "CAD"), ("de", "33.490", "EUR"), (None, "€ 33.490", "EUR"), (None, "33 490 $", None)],
)
def test_autoscout24_currency_is_that_of_the_site(country, formatted_price, expected_currency):
    listing = pages.build_autoscout24_listing(GOLF) | {"price": {"priceFormatted": formatted_price}}
    ad = parse_single_ad(
        render_next_data({"listings": [listing], "numberOfResults": 1, "marketplace": {"country": {"iso": country}}})
    )
    assert has_fields(ad, price="33490", currency=expected_currency)


def test_autoscout24_gives_the_status_and_falls_back_to_the_model_year():
    ad = parse_single_ad(
        render_autoscout24_item(status="Inactive", tracking={}, vehicle={"make": "Kia", "modelYear": 2022})
    )
    assert has_fields(ad, status="Inactive", year="2022")


@pytest.mark.parametrize(("css_class", "expected_status"), [("is-hidden", None), ("", "Reserviert •")])
def test_kleinanzeigen_status_is_the_visible_badge(css_class, expected_status):
    badge = f'<span class="pvap-reserved-title {css_class}">Reserviert • </span>'
    assert parse_single_ad(render_html(f'<h1 id="viewad-title">{badge}BMW 320d</h1>')).get("status") == expected_status


@pytest.mark.parametrize(
    "page",
    [
        render_html(render_json_ld(pages.build_schema_org_car(GOLF) | {"name": "Golf \ud83d TSI"})),
        render_html('<h1 id="viewad-title">Golf &#55357; TSI</h1>'),
    ],
)
def test_unpaired_surrogate_is_replaced(page):
    assert parse_single_ad(page)["title"] == "Golf \N{REPLACEMENT CHARACTER} TSI"


def test_autoscout24_odometer_is_not_the_electric_range():
    ad = parse_single_ad(render_autoscout24_item())
    assert has_fields(ad, source_id="a1", url="https://cars.example/ad/a1", price="23980", odometer="74983 km")
    assert has_fields(ad, year="2019-05", power="110 kW", fuel="diesel", market="DE", seller_type="dealer")
    assert "555" not in json.dumps(ad)


@pytest.mark.parametrize(
    ("changes", "price"),
    [
        ({"price": {"priceFormatted": "€ 23.9801"}}, "23980"),
        ({"price": {"priceFormatted": "€ 23 980,-", "oldSuperDealPrice": "€ 25.000"}}, "23980"),
        ({"leasing": {"bestOffer": {"monthlyRateGross": "€ 316,27"}}}, "23980"),
        ({"leasing": {"isLeasingOnlyListing": True}, "price": {"priceFormatted": "€ 316"}}, "on request"),
        ({"price": None, "prices": {"public": {"priceRaw": 14000}, "dealer": {"priceRaw": 12000}}}, "14000"),
    ],
)
def test_autoscout24_price_is_the_current_sale_price(changes, price):
    assert parse_single_ad(render_autoscout24_item(**changes))["price"] == price


def test_autoscout24_wrapped_values_are_unwrapped():
    vehicle = {"make": "Skoda", "mileageInKm": {"raw": 0}, "powerInKw": {"raw": 220}, "articleType": "B"}
    dealer = parse_page(render_next_data({"listings": [{"id": "d", "vehicle": vehicle}], "numberOfResults": 562}))
    assert has_fields(dealer.ads[0], odometer="0 km", power="220 kW", vehicle_type="motorcycle")
    assert (dealer.page_count, dealer.capped) == (29, False)
    vehicle = {"make": "BMW", "mileageInKmRaw": 790, "firstRegistrationDateRaw": "2022-08-01"}
    ad = parse_single_ad(
        render_next_data({"listingDetails": {"id": "e", "vehicle": vehicle, "webPage": "https://x.example/e"}})
    )
    assert has_fields(ad, odometer="790 km", year="2022-08-01", url="https://x.example/e")


def test_swiss_records_give_the_price_and_not_the_price_when_new():
    car = {"id": 7, "make": {"key": "tesla", "name": "TESLA"}, "versionFullName": "90 D", "price": 18000.0}
    car |= {"listPrice": 110000.0, "range": 397, "mileage": 175000, "fuelType": "phev-petrol"}
    for data in ([car], car, {"content": [car], "totalElements": 1}):
        assert has_fields(
            parse_single_ad(json.dumps(data)), price="18000", odometer="175000 km", fuel="plugin_hybrid", market="CH"
        )


def test_cardekho_paginates_through_its_scroll_api():
    car = {"ucid": 1, "oem": "Maruti", "model": "Maruti Swift", "myear": "2013", "km": "1,07,803", "pu": "4 Lakh"}
    state = json.dumps({"items": [car], "total_count": 3007, "from": 20, "searchString": "used-cars+in+pune"})
    page = parse_page(render_html(f"<script>window.__INITIAL_STATE__ = {state[:-1]}, x: undefined}};</script>"))
    assert has_fields(page.ads[0], model="Swift", price="4 Lakh", odometer="107803 km")
    assert page.next_url.endswith("/api/v1/usedcar/search?searchstring=used-cars%2Bin%2Bpune&pagefrom=20")
    assert parse_page(json.dumps({"data": {"cars": [car]}}), page.next_url).next_url.endswith("pagefrom=40")


def test_cars_com_ignores_badges_monthly_rates_and_dealer_distance():
    details = json.dumps({"listingId": "x", "make": "Honda", "year": "2022", "mileage": "46000", "price": "21900"})
    item = f"""<fuse-card data-vehicle-details='{details}'><span>$500 price drop</span> Est. $405/mo
        <div slot="footer"><div class="datum-icon"><span>Bountiful, UT (9 mi)</span></div></div></fuse-card>"""
    paging = json.dumps({"srp_results": {"metadata": {"total_listings": 414, "total_pages": 21}}})
    malformed = "<fuse-card data-vehicle-details='{'></fuse-card>"
    page = parse_page(render_html(f'{item}{malformed}<script id="CarsWeb.SearchController.index">{paging}</script>'))
    assert has_fields(page.ads[0], price="21900", odometer="46000 mi", city="Bountiful", region="UT")
    assert (page.total, page.page_count, page.malformed_count) == (414, 21, 1)


@pytest.mark.parametrize(
    "prices",
    [
        '<p class="x--price">8.990 € VB</p><p class="x--old-price">9.450 €</p>',
        '<p class="line-through">9.450 €</p><p class="font-strong">8.990 €</p>',
    ],
)
def test_kleinanzeigen_item_values_are_matched_by_pattern(prices):
    def render_item(category):
        return f"""<article data-adid="{category}1" data-href="/s-anzeige/bmw/{category}1-{category}-19">
            <div>49477 Ibbenbüren (12 km)</div><h3><a>BMW 320d</a></h3><p>Kette neu für 900 €</p>{prices}
            <span>139.740 km</span><span>EZ 06/2010</span></article>"""

    results = f'<span>1 - 2 von 1.940 Autos</span><ul id="srchrslt-adtable">{render_item(216)}{render_item(305)}</ul>'
    page = parse_page(
        render_html(f'{results}<ul id="srchrslt-adtable-altads">{render_item(9)}</ul>', '<link rel="next" href="/s-2">')
    )
    car, motorcycle = page.ads
    assert has_fields(
        car, price="8.990 €", odometer="139.740 km", year="06/2010", city="Ibbenbüren", vehicle_type="car"
    )
    assert motorcycle["vehicle_type"] == "motorcycle"
    assert (page.total, page.capped, page.next_url) == (1940, True, "https://cars.example/s-2")


def test_kleinanzeigen_title_excludes_hidden_text():
    body = """<h1 id="viewad-title"><span class="is-hidden">Gelöscht • </span>BMW 3er</h1>
        <h2 id="viewad-price">27.999 € VB</h2><li class="addetailslist--detail">Leistung<span>190 PS</span></li>"""
    ad = parse_single_ad(render_html(body), url="https://www.kleinanzeigen.de/s-anzeige/bmw/342-216-14")
    assert has_fields(ad, title="BMW 3er", price="27.999 €", power="190 PS", source_id="342")
    breadcrumbs = (
        '<p id="vap-brdcrmb"><a href="/s-auto-rad-boot/c210"></a><a href="/s-motorraeder-roller/c305"></a></p>'
    )
    assert parse_single_ad(render_html(breadcrumbs + body))["vehicle_type"] == "motorcycle"


@pytest.mark.parametrize(
    ("path", "expected_path"),
    [
        ("/s-autos/bayern/golf/k0c216l5510", "/s-autos/bayern/preis:100:900/golf/k0c216l5510"),
        ("/s-autos/preis::5000/c216+autos.km_i:,90000", "/s-autos/preis:100:900/c216+autos.km_i:,90000"),
        ("/s-golf/k0", "/s-preis:100:900/golf/k0"),
    ],
)
def test_kleinanzeigen_price_filter_is_in_the_path(path, expected_path):
    price_filter = SITES["kleinanzeigen"].price_filter
    base_url = "https://www.kleinanzeigen.de"
    assert price_filter.set_range(base_url + path, (100, 900)) == base_url + expected_path
    assert price_filter.get_range(base_url + expected_path) == (100, 900)


def test_otomoto_transmission_is_the_driven_wheels():
    values = {"make": "bmw", "gearbox": "manual", "transmission": "front-wheel", "fuel_type": "gaz", "year": "2013"}
    node = {
        "id": "8",
        "url": "https://www.otomoto.pl/oferta/8.html",
        "price": {"amount": {"units": 41900, "currencyCode": "PLN"}},
        "parameters": [{"key": key, "value": value, "displayValue": value} for key, value in values.items()],
    }
    search = {"edges": [{"node": node}], "totalCount": 4616, "pageInfo": {"pageSize": 32}}
    page = parse_page(
        render_next_data({"urqlState": {"1": {"data": "{}"}, "2": {"data": json.dumps({"advertSearch": search})}}})
    )
    assert has_fields(
        page.ads[0], transmission="manual", drivetrain="front-wheel", fuel="petrol", price="41900", market="PL"
    )
    assert page.page_count == 145


def test_craigslist_item_and_detail_page_share_an_id():
    url = "https://www.craigslist.org/view/d/memphis-gmc/qKwY5"
    item = f'<li class="cl-static-search-result" title="GMC"><a href="{url}"><p class="price">$16,250</p></a></li>'
    assert has_fields(parse_single_ad(render_html(f"<ol>{item}</ol>")), source_id="qKwY5", price="$16,250")
    page = """<span id="titletextonly">Runs great!</span><span class="valu year">2017</span>
        <span class="valu makemodel">gmc sierra</span>
        <div class="attr auto_miles"><span class="valu">74,300</span></div>"""
    assert has_fields(
        parse_single_ad(render_html(page), url=url), source_id="qKwY5", odometer="74,300", title="2017 gmc sierra"
    )
    assert parse_page(render_html('<ol class="cl-static-search-results"></ol>')).total == 0


def render_car(**properties):
    return render_html(
        render_json_ld({"@type": "Car", "name": "Golf", "url": "/1", "offers": {"price": 9000}} | properties)
    )


@pytest.mark.parametrize(
    ("offers", "price"),
    [
        ({"price": "12.500"}, "12500"),
        ({"price": "12500.50"}, "12500.50"),
        ([{"price": 199, "businessFunction": "http://purl.org/goodrelations/v1#LeaseOut"}, {"price": 9000}], "9000"),
        ({"price": 199, "priceSpecification": {"price": 199, "unitCode": "MON"}}, None),
        ({"priceSpecification": [{"price": 11000, "priceType": "StrikethroughPrice"}, {"price": 9000}]}, "9000"),
        ({"priceSpecification": [{"price": 199, "referenceQuantity": {"unitCode": "MON"}}, {"price": 9000}]}, "9000"),
    ],
)
def test_schema_org_price_excludes_installments_and_old_prices(offers, price):
    assert parse_single_ad(render_car(offers=offers)).get("price") == price


@pytest.mark.parametrize(
    ("mileage", "odometer"),
    [
        ({"value": 150217, "unitCode": "SMI"}, "150217 mi"),
        ({"value": "74.983", "unitText": "km"}, "74.983 km"),
        ({"value": "46,000"}, "46,000"),
        ("12 000 km", "12 000 km"),
        ({"value": ""}, None),
    ],
)
def test_schema_org_odometer_keeps_its_unit(mileage, odometer):
    assert parse_single_ad(render_car(mileageFromOdometer=mileage)).get("odometer") == odometer


def test_schema_org_resolves_references_and_skips_non_ads():
    graph = [
        {"@type": "Brand", "@id": "#b", "name": "Jaguar"},
        {"@type": "Offer", "price": 10000, "url": "/1", "itemOffered": {"@type": "Car", "brand": {"@id": "#b"}}},
        {"@type": ["Product", "Car"], "url": "/2", "model": {"@id": "/new/vw/id-3#model"}, "offers": {"price": 1}},
        {"@type": "Motorcycle", "url": "/3", "offers": {"price": 5100, "availability": "https://schema.org/SoldOut"}},
        {"@type": "Car", "name": "The new Golf", "offers": {"lowPrice": 25000, "highPrice": 45000}},
        {"@type": "Review", "itemReviewed": {"@type": "Car", "name": "Polo", "offers": {"price": 3}}},
    ]
    jaguar, referenced, motorcycle = parse_page(render_html(render_json_ld({"@graph": graph}))).ads
    assert has_fields(jaguar, make="Jaguar", price="10000", url="https://cars.example/1")
    assert referenced["model"] == "id 3"
    assert has_fields(motorcycle, vehicle_type="motorcycle", status="sold")


def test_malformed_json_ld_block_is_counted_and_others_are_parsed():
    malformed = '<script type="application/ld+json">{"@type": "Car", "name": "Polo</script>'
    trailing_commas = (
        '<script type="application/ld+json">{"@type": "Car", "url": "/2", "offers": {"price": 1,},}</script>'
    )
    page = parse_page(render_html(malformed + trailing_commas + render_json_ld(pages.build_schema_org_car(GOLF))))
    assert (len(page.ads), page.malformed_count) == (2, 1)


def test_shared_stock_number_merges_no_cars():
    cars = [pages.build_schema_org_car(car) | {"sku": "N/A"} for car in pages.generate_cars(3)]
    assert [ad["url"] for ad in parse_page(render_html(render_json_ld(cars))).ads] == [
        f"https://cars.example/ad/a{n}" for n in range(3)
    ]


def test_a_car_that_is_described_twice_is_one_ad():
    vin = {"vehicleIdentificationNumber": "4T1B11HKXJU620264"}
    product = {"@type": "Product", "sku": "7", "offers": {"price": 9000}, **vin}
    car = {"@type": "Car", "url": "/7", "releaseDate": 2018, "vehicleEngine": "2.5L I4", **vin}
    microdata = '<p itemscope itemtype="http://schema.org/Car"><b itemprop="mileageFromOdometer">5</b></p>'
    ad = parse_single_ad(render_html(render_json_ld(product) + render_json_ld(car) + microdata))
    assert has_fields(ad, source_id="7", url="https://cars.example/7", price="9000", year="2018", engine="2.5L")
    assert len(parse_page(render_html(render_json_ld([car, car | {"url": "/8"}]))).ads) == 2


def test_microdata_is_parsed():
    item = """<div itemscope itemtype="https://schema.org/Vehicle">
        <a href="/7?utm_source=x"><h2 itemprop="name">Golf</h2></a>
        <span itemprop="brand" itemscope itemtype="https://schema.org/Brand"><b itemprop="name">VW</b></span>
        <meta itemprop="mileageFromOdometer" content="KMT 74983"><div itemprop="offers" itemscope>
        <span itemprop="price"><del>9.990 €</del> 8.990<sup>1</sup> €</span></div></div>"""
    ad = parse_single_ad(render_html(item))
    assert has_fields(ad, title="Golf", make="VW", price="8.990 €", odometer="74983 km", url="https://cars.example/7")


@pytest.mark.parametrize(
    ("controls", "next_url", "expected_scripted"),
    [
        ('<ul class="pagination"><li class="next"><a href="/search/2">2</a></li></ul>', "/search/2", False),
        ('<a href="?page=3">3</a><a href="?page=2">2</a>', "/search?page=2", False),
        ('<a href="/search?start=24">Nächste Seite</a>', "/search?start=24", False),
        ('<ul class="pagination"><li class="next disabled"><a href="/search/2">Next</a></li></ul>', None, False),
        ('<a class="next" href="#photo-2">Next</a><a rel="next" href="file:///tmp/cars.html">Next</a>', None, False),
        ('<nav aria-label="Pagination"><button aria-label="Next page"></button></nav>', None, True),
    ],
)
def test_next_page_is_found_on_any_site(controls, next_url, expected_scripted):
    page = parse_page(render_html(render_json_ld(pages.build_schema_org_car(GOLF)) + controls))
    assert (page.next_url, page.scripted_next) == (next_url and f"https://cars.example{next_url}", expected_scripted)


def test_deeply_nested_unclosed_tags_are_parsed():
    unclosed = '<p itemscope itemtype="https://schema.org/WebPage">' + "<span>" * 1500
    assert parse_single_ad(render_html(render_json_ld(pages.build_schema_org_car(GOLF)) + unclosed))["price"] == "23980"


SELECTORS = {"ad": ".card", "url": "h3 a", "title": "h3", "price": ".price", "odometer": "dt:contains('Mil') + dd"}


def test_selectors_merge_a_repeated_car_and_read_the_unit_label():
    row = '<div class="card"><h3><a href="/7">Volvo XC60</a></h3></div>'
    item = row.replace("</h3>", '</h3><p class="price"><s>450 000 kr</s>414 900 kr</p><dt>Mil:</dt><dd>10 991</dd>')
    banner = '<div class="card"><h3>Sell your car</h3></div>'
    ad = parse_single_ad(render_html(row + banner + item), selectors=SELECTORS)
    assert ad == {
        "url": "https://cars.example/7",
        "title": "Volvo XC60",
        "price": "414 900 kr",
        "odometer": "10 991 mil",
    }


def test_selectors_require_the_empty_marker_for_an_empty_search():
    selectors = SELECTORS | {"empty": ".no-hits"}
    assert parse_page(render_html('<p class="no-hits">Nothing</p>'), selectors=selectors).total == 0
    with pytest.raises(UnrecognizedPageError):
        parse_page(pages.REDESIGN, selectors=selectors)


def test_invalid_selector_is_named_in_the_error():
    with pytest.raises(CarpriceError, match=r'price = "p\[" in carprice.toml is not a valid CSS selector'):
        validate_selectors(Search("https://cars.example", selectors=SELECTORS | {"price": "p["}))


def test_truncated_sitemap_is_rejected():
    entries = "<url><loc>https://cars.example/1</loc><lastmod>2026-01-02</lastmod></url>"
    sitemap = f'<?xml version="1.0"?><urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}'
    assert parse_single_ad(f"{sitemap}</urlset>") == {"url": "https://cars.example/1", "modified": "2026-01-02"}
    with pytest.raises(UnrecognizedPageError):
        parse_page(sitemap)


@pytest.mark.parametrize(("text", "is_challenge"), [(pages.CHALLENGE, True), (pages.REDESIGN, False), ("", False)])
@pytest.mark.parametrize("site", [None, *SITES])
def test_a_page_with_no_ads_is_never_an_empty_search(text, is_challenge, site):
    with pytest.raises(UnrecognizedPageError) as raised:
        parse_page(text, site=site)
    assert raised.value.is_challenge == is_challenge


def test_a_known_sites_redesign_is_not_read_as_another_site():
    with pytest.raises(UnrecognizedPageError):
        parse_page(render_car(), url="https://www.autoscout24.it/lst")


ARBITRARY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["raw", "name", "@id"]), inner),
    max_leaves=3,
)


@settings(max_examples=150)
@given(data=st.data(), value=ARBITRARY_JSON)
def test_arbitrary_value_in_one_field_does_not_fail_the_page(data, value):
    for item, page in (
        (
            pages.build_autoscout24_listing(GOLF),
            lambda item: render_next_data({"listings": [item], "numberOfResults": 1}),
        ),
        (pages.build_schema_org_car(GOLF), lambda item: render_html(render_json_ld(item))),
    ):
        container = data.draw(st.sampled_from([item, *(child for child in item.values() if isinstance(child, dict))]))
        container[data.draw(st.sampled_from([name for name in container if name != "@type"]))] = value
        assert all(isinstance(text, str) and text for text in parse_single_ad(page(item)).values())


@pytest.mark.parametrize(
    ("alias", "name"), [("standvirtual", "otomoto"), ("autovit", "otomoto"), ("schema", "schema.org")]
)
def test_site_alias_selects_its_parser(alias, name):
    assert get_site(alias) is SITES[name]


def test_unknown_site_fails_the_search_before_any_request():
    crawl = SearchCrawl(Search("https://cars.example", site="mobile"))
    assert crawl.paginator.next_url is None
    assert 'Invalid site "mobile": expected one of autoscout24' in crawl.build_result().reason
