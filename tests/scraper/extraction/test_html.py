"""Ads in repeated cards, and in the label and value rows of an ad's own page."""

import pytest
from parsel import Selector

from carprice.scraper.extraction import AmbiguousPriceError
from tests.support.generic_pages import (
    CARS,
    OTHER_CARS,
    build_card,
    build_card_list,
    build_page,
    clean,
    describe_cars,
    extract,
    group_digits,
    read_cars,
)

RESULTS = build_card_list(map(build_card, CARS))
OTHER_CARDS = build_card_list(map(build_card, OTHER_CARS))


def format_card(template, car, separator="."):
    amounts = {"price": car.price, "km": car.km, "higher": car.price + 1200, "lower": car.price - 900}
    grouped = {name: group_digits(amount, separator) for name, amount in amounts.items()}
    return template.format(link=f'<a href="{car.path}">{car.title}</a>', car=car, **grouped)


@pytest.mark.parametrize(
    ("market", "currency", "separator", "template"),
    [
        (
            "DE",
            "EUR",
            ".",
            "<div><h3>{link}</h3><p>EZ 04/{car.year} • {km} km • 110 kW (150 PS)</p><b>{price} € VB</b></div>",
        ),
        ("CH", "CHF", "’", "<article>{link}<div>{car.year}</div><div>{km} km</div><div>CHF {price}.–</div></article>"),
        (
            "NL",
            "EUR",
            ".",
            "<div>{link}<p><span>€</span><span>{price}</span><span>,-</span></p><p>{car.year}</p>"
            "<p><b>{km}</b> km</p></div>",
        ),
        (
            "FR",
            "EUR",
            "\u202f",
            "<div>{link}<p>{car.year} | {km} km | Essence</p><p>{price}<!-- --> €<sup>1</sup></p>"
            "<p>dès 189 €/mois</p></div>",
        ),
        (
            "PL",
            "PLN",
            " ",
            "<div>{link}<dl><dt>Przebieg</dt><dd>{km}</dd><dt>Rok produkcji</dt><dd>{car.year}</dd></dl><h3>"
            "{price}</h3><p>PLN</p></div>",
        ),
        ("CZ", "CZK", " ", "<div>{link}<p>{car.year}, {km} km, Nafta</p><p>{price} Kč</p></div>"),
        ("RO", "RON", " ", "<div>{link}<p>{car.year}/5, {km} km</p><p>{price} lei</p></div>"),
        ("ZA", "ZAR", " ", "<div>{link}<p>{car.year}</p><p>{km} km</p><p>R {price}</p><p>R 2 100 p/m</p></div>"),
        ("RU", "RUB", " ", "<div>{link}<p>{car.year} г.</p><p>{km} км</p><p>{price} ₽</p></div>"),
        (
            "ES",
            "EUR",
            ".",
            "<div>{link}<p>{car.year}</p><p>{km} km</p><div><p>Precio financiado</p><p>{lower} €</p>"
            "</div><div><p>Precio al contado</p><p>{price} €</p></div></div>",
        ),
        (
            "CA",
            "CAD",
            ",",
            '<a href="{car.path}"><h2>{car.year} {car.title}</h2><p>{km} km</p><p>1,250 km away</p>'
            "<p>${price}</p><p>$1,100 below market</p></a>",
        ),
        ("DE", "EUR", ".", "<div>{link}<p>{car.year}</p><p>{km} km</p><p><s>{higher} €</s> {price} €</p></div>"),
        (
            "DE",
            "EUR",
            ".",
            '<div>{link}<p>{car.year}</p><p>{km} km</p><p class="Card_oldPrice__x1">{higher} €</p>'
            '<p class="x2">{price} €</p></div>',
        ),
        (
            "DE",
            "EUR",
            ".",
            "<div>{link}<p>{car.year}</p><p>450 km</p><p>{km} km</p><p>HU 06/2027</p><p>{price} €</p>"
            "<p>{lower} € netto</p></div>",
        ),
        (
            "DE",
            "EUR",
            ".",
            "<div>{link}<p>{car.year}</p><p>{km} km</p><p>{price} €</p><p>Marktwert: {higher} €</p>"
            "<p><b>2.900 €</b><i>/Monat</i></p></div>",
        ),
        (
            "DE",
            "EUR",
            ".",
            '<div><a href="{car.path}"><span>{car.make}</span> <span>{car.model}</span></a><p>'
            '<i class="icon-mileage"></i>{km}</p><p>{car.year}</p><p>{price} €</p></div>',
        ),
        (
            "DE",
            "EUR",
            ".",
            "<div><p>{car.make}</p><p>{car.model}</p><p>{car.year}</p><p>{km} km</p><p>{price} €</p>"
            '<a href="{car.path}">Details</a></div>',
        ),
    ],
)
def test_card_shapes(market, currency, separator, template):
    cards = "".join(format_card(template, car, separator) for car in CARS)
    page = build_page(f"<h1>Stock</h1><section>{cards}</section>")
    first = extract(page, market=market)
    assert read_cars(first, market) == describe_cars(CARS)
    assert {row["currency"] for row in clean(first, market)} == {currency}
    assert first.page.ads[0]["url"] == f"https://cars.example{CARS[0].path}"
    assert extract(page, first.layout, market=market) == first


def test_table_columns_take_their_labels_from_the_header():
    header = "<tr><th>Car</th><th>Year</th><th>Mileage (km)</th><th>New price</th><th>Price</th></tr>"
    template = "<tr><td>{link}</td><td>{car.year}</td><td>{car.km}</td><td>{higher}</td><td>{car.price}</td></tr>"
    page = build_page(f"<table>{header}{''.join(format_card(template, car) for car in CARS)}</table>")
    assert read_cars(extract(page)) == describe_cars(CARS)


@pytest.mark.parametrize(
    "body",
    [
        f"<section><h2>Ähnliche Fahrzeuge</h2>{OTHER_CARDS}</section><section>{RESULTS}</section>",
        f'<div class="sponsored-slot">{OTHER_CARDS}</div><div>{RESULTS}</div>',
        f"<aside>{OTHER_CARDS}</aside><div>{RESULTS}</div>",
        build_card_list([*map(build_card, CARS), "<h2>You may also like</h2>", *map(build_card, OTHER_CARS)]),
        build_card_list([*map(build_card, CARS), '<li class="css-1x8k"><a href="/loan">Loans from 5.000 €</a></li>']),
        "".join(f'<div class="row">{"".join(map(build_card, row))}</div>' for row in (CARS[:3], CARS[3:5], CARS[5:])),
        f'<div hidden id="S:1">{RESULTS}</div>',
    ],
)
def test_only_the_results_are_read(body):
    first = extract(build_page(body))
    assert read_cars(first) == describe_cars(CARS)
    assert extract(build_page(body), first.layout) == first


@pytest.mark.parametrize(
    "template",
    [
        '<p class="css-9fj2">{higher} €</p><p class="css-9fj2">{price} €</p>',
        '<p class="css-9fj2">{price} €</p><p class="css-zz10">{higher} €</p>',
        '<p class="css-zz10">{higher} €</p><p class="css-zz11">{price} €</p>',
    ],
)
def test_unmarked_former_price_of_some_cards_is_ignored(template):
    cards = [build_card(car, format_card(template, car) if car.year > 2019 else None) for car in CARS]
    page = build_page(build_card_list(cards))
    assert read_cars(extract(page)) == describe_cars(CARS)
    extended = extract(page, extract(build_page(OTHER_CARDS)).layout)
    assert read_cars(extended) == describe_cars(CARS)
    assert not extended.is_relearned


def test_ambiguous_price_error_gives_working_selectors():
    cards = (build_card(car, extra=format_card('<p class="css-0b7c">{higher} €</p>', car)) for car in CARS)
    page = build_page(build_card_list(cards))
    with pytest.raises(AmbiguousPriceError) as error:
        extract(page)
    first_card = Selector(page).css(error.value.card_selector)[0]
    texts = [first_card.css(f"{candidate.selector}::text").get() for candidate in error.value.candidates]
    assert texts == ["13.490 €", "14.690 €"]


def test_monthly_rates_alone_are_rejected():
    with pytest.raises(AmbiguousPriceError) as error:
        extract(build_page(build_card_list(build_card(car, "<p>299 € mtl.</p>") for car in CARS)))
    assert error.value.candidates == []


def test_card_without_a_price_is_kept_and_a_sold_badge_is_read():
    cards = [build_card(CARS[0], "<p>Preis auf Anfrage</p>"), build_card(CARS[1], extra="<span>Verkauft</span>")]
    ads = extract(build_page(build_card_list([*cards, *map(build_card, CARS[2:])]))).page.ads
    assert [(ad.get("price"), ad.get("status")) for ad in ads[:3]] == [
        (None, None),
        ("18.900 €", "sold"),
        ("6.750 €", None),
    ]


def test_search_with_one_result():
    page = build_page(f"<h1>Search</h1>{build_card_list([build_card(CARS[0])])}")
    assert read_cars(extract(page)) == describe_cars(CARS[:1])


def build_ad_page(car, row_template):
    pairs = [
        ("Erstzulassung", f"03/{car.year}"),
        ("HU", "05/2027"),
        ("Kilometerstand", group_digits(car.km)),
        ("Kraftstoff", "Diesel"),
    ]
    rows = "".join(row_template.format(label, value) for label, value in pairs)
    return build_page(
        f'<nav><a href="/cheap">Autos bis 5.000 €</a></nav><h1>{car.title}</h1><div>{group_digits(car.price)} €</div>'
        f'<div class="loan-calculator"><p>9.000 €</p></div><table>{rows}</table>'
        "<h2>Ausstattung</h2><ul><li>Anhängerkupplung</li><li>Sitzheizung</li></ul>"
        f"<h2>Beschreibung</h2><p>Aus erster Hand, scheckheftgepflegt.</p><h2>Weitere</h2>{OTHER_CARDS}"
    )


@pytest.mark.parametrize(
    "row_template",
    [
        "<tr><th>{}</th><td>{}</td></tr>",
        "<dt>{}</dt><dd>{}</dd>",
        '<div class="a1"><span class="b2">{}</span><span class="c3">{}</span></div>',
        "<li>{}: {}</li>",
        "<b>{}:</b> {}<br>",
    ],
)
def test_ad_page_rows(row_template):
    first = extract(build_ad_page(CARS[0], row_template), url="https://cars.example/ad/1")
    second = extract(build_ad_page(CARS[1], row_template), first.layout, is_ad_page=True)
    assert read_cars(first) + read_cars(second) == describe_cars(CARS[:2])
    assert not second.is_relearned
    expected = {
        "url": "https://cars.example/ad/1",
        "fuel": "Diesel",
        "equipment": "Anhängerkupplung; Sitzheizung",
        "description": "Aus erster Hand, scheckheftgepflegt.",
    }
    assert expected.items() <= first.page.ads[0].items()


@pytest.mark.parametrize(
    "template",
    [
        "<p>Online since Mar 20, 2023, 4:03 PM</p><p>FR 04/{car.year}, {km} km</p><p>{price} €</p>",
        "<p>{car.year} {km} km Diesel</p><p>Was €{higher} Now €{price}</p>",
        "<p>Year: {car.year} Mileage: {km} km</p><div><span>{price}</span><span>,00</span><span>€</span></div>",
        "<p>1998</p><p>{car.year}</p><p>{km} km</p><p>{price} € (Brutto)</p><p>{lower} € (Netto), 19% MwSt.</p>",
        "<p>Maggio {car.year}</p><p>{km} km</p><p>{price} €</p>",
        "<p>{car.year}</p><p>TÜV 05/2027</p><p>{km} km</p><div><p>{price} €</p><span>Calculate financing</span></div>",
        "<p>Dealer</p><p>{car.year}</p><p>{km} km</p><div><span>Fair price</span><p>{price} €</p></div>",
        '<div><div class="b"><p>{price} €</p></div><div class="b"><p>{car.year}</p><p>{km} km</p></div></div>',
        '<p class="posted">2025</p><p>{car.year}</p><p>{km} km</p><p class="price-shipping">{price} €</p>',
    ],
)
def test_text_beside_the_values_is_not_mistaken_for_them(template):
    cards = "".join(format_card(f"<div><h2>{{link}}</h2>{template}</div>", car) for car in CARS)
    assert read_cars(extract(build_page(cards))) == describe_cars(CARS)


@pytest.mark.parametrize(
    ("title", "expected_count"), [("Used cars in Leeds", 6), ("Car parts", None), ("Search", None)]
)
def test_page_title_decides_on_cheap_ads_with_no_year_or_odometer(title, expected_count):
    cards = "".join(format_card("<div>{link}<p>650 €</p></div>", car) for car in CARS)
    extraction = extract(build_page(cards, f"<title>{title}</title>"))
    assert (extraction and len(extraction.page.ads)) == expected_count


def test_only_result_under_a_heading_that_names_it_keeps_its_own_url():
    page = build_page(f"<h1>Volkswagen Golf</h1>{build_card_list([build_card(CARS[0])])}")
    assert [ad["url"] for ad in extract(page).page.ads] == [f"https://cars.example{CARS[0].path}"]


def test_link_preview_selects_among_the_amounts_of_an_ad_page():
    body = "<h1>Volkswagen Golf</h1><p>14.990 €</p><p>13.490 €</p><p>2017</p><p>84.300 km</p>"
    with pytest.raises(AmbiguousPriceError):
        extract(build_page(body))
    head = '<meta property="product:price:amount" content="13490">'
    assert read_cars(extract(build_page(body, head))) == describe_cars(CARS[:1])


def test_unexplained_lower_amount_in_one_card_leaves_that_card_without_a_price():
    cards = [build_card(CARS[0], extra='<p class="css-r3d">12.000 €</p>'), *map(build_card, CARS[1:])]
    for layout in (None, extract(build_page(OTHER_CARDS)).layout):
        ads = extract(build_page(build_card_list(cards)), layout).page.ads
        assert ["price" in ad for ad in ads] == [False] + [True] * 5


def test_page_that_counts_no_results_is_empty_despite_its_recommendations():
    page = build_page(f"<h1>0 results</h1><h2>Similar cars</h2>{OTHER_CARDS}")
    extraction = extract(page, extract(build_page(RESULTS)).layout)
    assert (extraction.page.ads, extraction.page.total) == ([], 0)
