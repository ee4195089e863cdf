"""Ads in embedded state and in JSON responses."""

import html
import json
from urllib.parse import quote

import pytest

from carprice.scraper.extraction import AmbiguousPriceError, NoResultListError
from carprice.scraper.parsing.document import Document
from tests.support.generic_pages import (
    CARS,
    OTHER_CARS,
    build_page,
    build_record,
    build_state_page,
    clean,
    describe_cars,
    extract,
    group_digits,
    read_cars,
)

RECORDS = [build_record(car) for car in CARS]
OTHER_RECORDS = [build_record(car) for car in OTHER_CARS]
STATE = {"search": {"results": RECORDS, "total": 6}}


def build_script(code, attributes=""):
    return build_page(f"<script {attributes}>{code}</script>")


def encode_devalue(value, slots, *, indexed_keys=False):
    index = len(slots)
    slots.append(value)
    if isinstance(value, list):
        slots[index] = [encode_devalue(item, slots, indexed_keys=indexed_keys) for item in value]
    elif isinstance(value, dict):
        slots[index] = {
            f"_{encode_devalue(key, slots)}" if indexed_keys else key: encode_devalue(
                item, slots, indexed_keys=indexed_keys
            )
            for key, item in value.items()
        }
    return index


def build_nuxt3_page():
    slots = [["ShallowReactive", 1]]
    encode_devalue({"data": STATE}, slots)
    return build_script(json.dumps(slots), 'type="application/json" id="__NUXT_DATA__"')


def build_turbo_stream_page():
    slots = []
    encode_devalue({"loaderData": STATE}, slots, indexed_keys=True)
    return build_script(f"window.context.streamController.enqueue({json.dumps(json.dumps(slots))});")


def build_nuxt2_page():
    items = ",".join(
        f'{{id:{car.id},make:{name},model:"{car.model}",year:{car.year},mileage:{car.km},price:{car.price},sold:z}}'
        for name, car in zip("abcdef", CARS, strict=True)
    )
    makes = ",".join(json.dumps(car.make) for car in CARS)
    return build_script(
        f"window.__NUXT__=(function(a,b,c,d,e,f,z){{return {{data:[{{cars:[{items}]}}]}}}}({makes},!1));"
    )


def build_flight_page():
    rows = ['1:I["chunk",[]]', "2:T7,é\nabcd" + '3:["$","main",null,{"children":"$L4"}]']
    rows.append("4:" + json.dumps([["$", "$L1", str(car.id), {"car": f"$a{index}"}] for index, car in enumerate(CARS)]))
    rows += [f"a{index}:{json.dumps(record)}" for index, record in enumerate(RECORDS)]
    payload = "\n".join(rows) + "\n"
    chunks = [payload[start : start + 200] for start in range(0, len(payload), 200)]
    return build_page("".join(f"<script>self.__next_f.push([1,{json.dumps(chunk)}])</script>" for chunk in chunks))


def build_apollo_page():
    store = {f"Listing:{record['id']}": record | {"__typename": "Listing"} for record in RECORDS + OTHER_RECORDS}
    edges = [{"node": {"__ref": f"Listing:{car.id}"}} for car in CARS]
    store["ROOT_QUERY"] = {'search({"page":1})': {"edges": edges}}
    return build_script(f"window.__APOLLO_STATE__ = {json.dumps(store)};")


def build_id_store_page():
    entities = {str(record["id"]): record for record in OTHER_RECORDS + RECORDS}
    state = {"entities": {"ads": entities}, "search": {"ids": [car.id for car in CARS]}}
    return build_state_page(state | {"similar": {"ids": [car.id for car in OTHER_CARS]}})


def build_literal_page():
    items = ",\n".join(
        f"{{ id: {car.id}, 'title': '{car.title}', year: {car.year}, km: {car.km}, price: {car.price}, x: undefined, }}"
        for car in CARS
    )
    return build_script(f"var app = {{ start: function () {{ run(); }},\n /* stock */ cars: [{items}] }};")


ENCODINGS = {
    "next_data": build_state_page(STATE),
    "json_response": json.dumps(STATE),
    "assignment": build_script(f"window.__STATE__ = {json.dumps(STATE)};"),
    "json_parse": build_script(f"window.state = JSON.parse({json.dumps(json.dumps(STATE))});"),
    "single_quoted_json_parse": build_script(f"window.state = JSON.parse('{json.dumps(STATE)}');"),
    "string_assignment": build_script(f"window.state = {json.dumps(json.dumps(STATE))};"),
    "percent_encoded": build_script(f'window.state = JSON.parse(decodeURIComponent("{quote(json.dumps(STATE))}"));'),
    "json_in_string": build_state_page({"cache": {"1839201": {"data": json.dumps(STATE)}}}),
    "attribute": build_page(f'<div data-page="{html.escape(json.dumps(STATE))}"></div>'),
    "attribute_per_ad": build_page("".join(f"<div data-car='{json.dumps(record)}'></div>" for record in RECORDS)),
    "call_per_ad": build_page("".join(f"<script>layer.push({json.dumps(record)});</script>" for record in RECORDS)),
    "angular": build_script(json.dumps(STATE).replace('"', "&q;"), 'id="app-state" type="application/json"'),
    "javascript_literal": build_literal_page(),
    "nuxt2": build_nuxt2_page(),
    "nuxt3": build_nuxt3_page(),
    "turbo_stream": build_turbo_stream_page(),
    "flight": build_flight_page(),
    "apollo": build_apollo_page(),
    "id_store": build_id_store_page(),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_gives_the_same_cars_with_and_without_a_layout(encoding):
    first = extract(ENCODINGS[encoding])
    second = extract(ENCODINGS[encoding], first.layout)
    assert read_cars(first) == describe_cars(CARS)
    assert [ad["source_id"] for ad in first.page.ads] == [str(car.id) for car in CARS]
    assert second == first


def build_attribute_record(car):
    attributes = [
        {"key": "brand", "key_label": "Marque", "value": car.make.lower(), "value_label": car.make},
        {"key": "regdate", "key_label": "Année modèle", "value": str(car.year), "value_label": str(car.year)},
        {"key": "mileage", "key_label": "Kilométrage", "value": str(car.km), "value_label": f"{car.km} km"},
    ]
    return {
        "id": car.id,
        "subject": car.title,
        "price": [car.price],
        "attributes": attributes[:: 1 if car.id % 2 else -1],
    }


def build_named_record(car, **members):
    return {"id": car.id, "title": car.title, "year": car.year, "km": car.km, **members}


RECORD_SHAPES = {
    "attribute_list": build_attribute_record,
    "cents_key": lambda car: build_named_record(car, priceInfo={"priceCents": car.price * 100}),
    "cents_beside_text": lambda car: build_named_record(
        car, price={"amount": car.price * 100, "text": f"€ {group_digits(car.price)}"}
    ),
    "pills": lambda car: {
        "heading": car.title,
        "cost": f"{group_digits(car.price)} €",
        "tags": [f"{group_digits(car.km)} km", f"03/{car.year}"],
    },
    "estimate": lambda car: build_record(car, estimatedPrice=car.price + 900, marketPrice=car.price - 400),
    "former_price": lambda car: build_record(car, previousPrice=car.price + 500, msrp=40_000),
    "monthly_rate": lambda car: build_record(car, finance={"price": 199}, monthlyPrice=249),
    "dealer_distance": lambda car: {"distance": 4200 + car.id % 7, "dealer": {"km": 5100}} | build_record(car),
    "electric_range": lambda car: {"rangeKm": 5200, "warranty": {"mileage": 100_000}} | build_record(car),
    "sale_price": lambda car: build_record(car, price=car.price + 700, salePrice=car.price),
    "sparse_sale_price": lambda car: (
        build_record(car, price=car.price + 700, discountedPrice=car.price) if car.year > 2018 else build_record(car)
    ),
    "gross_and_net": lambda car: build_named_record(car, price={"net": round(car.price / 1.19), "gross": car.price}),
    "price_with_fees": lambda car: build_record(car, totalPrice=car.price + 499),
    "other_years": lambda car: {"dealer": {"year": 1998}, "inspectionYear": 2027} | build_record(car),
    "german": lambda car: {
        "titel": car.title,
        "erstzulassung": f"05/{car.year}",
        "laufleistung": car.km,
        "preis": car.price,
        "neupreis": 41_000,
    },
    "polish": lambda car: {
        "marka": car.make,
        "model": car.model,
        "rok_produkcji": car.year,
        "przebieg": car.km,
        "cena": car.price,
    },
    "russian": lambda car: {"название": car.title, "год": car.year, "пробег": car.km, "цена": car.price},
    "currencies": lambda car: build_named_record(car, price={"UAH": car.price * 45, "EUR": car.price}),
    "converted_price": lambda car: build_record(car, price_usd=round(car.price * 1.1)),
    "swedish": lambda car: {"rubrik": car.title, "år": car.year, "km": car.km, "pris": car.price},
    "rounded_text": lambda car: build_named_record(car, priceText=f"{car.price / 1000:.1f}k €", n=car.price),
    "minified": lambda car: {
        "t": car.title,
        "y": car.year,
        "m": f"{group_digits(car.km)} km",
        "p": f"{group_digits(car.price)} €",
    },
}


@pytest.mark.parametrize("shape", RECORD_SHAPES)
def test_record_shapes(shape):
    page = build_state_page({"items": list(map(RECORD_SHAPES[shape], CARS))})
    first = extract(page)
    assert read_cars(first) == describe_cars(CARS)
    assert extract(page, first.layout) == first


@pytest.mark.parametrize(
    "state",
    [
        {"similarAds": OTHER_RECORDS, "ads": RECORDS},
        {"sponsoredListings": OTHER_RECORDS, "listings": RECORDS},
        {"sections": [{"type": "RECOMMENDATIONS", "items": OTHER_RECORDS}, {"type": "LIST", "items": RECORDS}]},
        {"ads": RECORDS + [record | {"resultType": "Recommendation"} for record in OTHER_RECORDS]},
        {"ads": [RECORDS[0], {"type": "banner", "slot": "top-1"}, *RECORDS[1:]]},
        {"featuredCar": OTHER_RECORDS[0], "ads": RECORDS, "filter": {"make": "Audi", "price": 20_000, "year": 2015}},
    ],
)
def test_only_the_results_are_read(state):
    first = extract(build_state_page(state))
    assert read_cars(first) == describe_cars(CARS)
    assert extract(build_state_page(state), first.layout) == first


def test_recommendations_alone_are_rejected():
    with pytest.raises(NoResultListError) as error:
        extract(build_state_page({"ads": [], "recommended": OTHER_RECORDS}))
    assert error.value.ad_count == len(OTHER_RECORDS)


def build_two_price_state():
    return {"ads": [build_named_record(car, priceX=car.price + 800, priceY=car.price) for car in CARS]}


def show_amounts(amounts):
    return "".join(f"<p>{amount}</p>" for amount in amounts)


def test_two_unexplained_prices_are_rejected_with_their_paths():
    with pytest.raises(AmbiguousPriceError) as error:
        extract(build_state_page(build_two_price_state()))
    assert {candidate.location for candidate in error.value.candidates} == {"priceX", "priceY"}


def test_visible_text_selects_the_price():
    page = build_state_page(build_two_price_state(), show_amounts(f"{group_digits(car.price)} €" for car in CARS))
    assert read_cars(extract(page)) == describe_cars(CARS)


def test_visible_text_gives_the_scale_currency_and_distance_unit():
    state = {"ads": [build_record(car, price=car.price * 100) for car in CARS]}
    body = show_amounts(text for car in CARS for text in (f"{group_digits(car.price)} €", f"{car.km:,} miles"))
    row = clean(extract(build_state_page(state, body), market="PL"), "PL")[0]
    assert (row["price"], row["currency"], row["odometer_km"]) == (13_490, "EUR", 135_668)


def test_price_that_is_shown_as_a_rate_is_rejected():
    state = {"ads": [build_record(car, price=car.price // 20) for car in CARS]}
    with pytest.raises(AmbiguousPriceError):
        extract(build_state_page(state, show_amounts(f"{car.price // 20} € / Monat" for car in CARS)))


def test_price_with_a_monthly_basis_is_dropped():
    records = [build_record(car, priceType="FIXED") for car in CARS]
    records[1] |= {"price": 2990, "priceType": "MONTHLY"}
    assert ["price" in ad for ad in extract(build_state_page({"ads": records})).page.ads] == [True, False] + [True] * 4


def test_status_description_and_equipment_are_kept():
    details = {"description": "<p>One owner, serviced every year.</p>", "features": ["Tow bar", "Heated seats"]}
    records = [build_record(car, isSold=car is CARS[0], **details) for car in CARS]
    ads = extract(build_state_page({"ads": records})).page.ads
    assert [ad.get("status") for ad in ads[:2]] == ["sold", None]
    assert ads[0]["description"] == "One owner, serviced every year."
    assert ads[0]["equipment"] == "Tow bar; Heated seats"


def test_ad_page_in_state_is_preferred_to_its_teasers():
    state = {"advert": RECORDS[0], "strip": OTHER_RECORDS}
    extraction = extract(build_state_page(state), url=f"https://cars.example{CARS[0].path}")
    assert read_cars(extraction) == describe_cars(CARS[:1])
    assert extraction.layout.is_ad_page


def test_responses_of_a_rendered_page_are_read():
    shell = build_page('<div id="root"></div><script src="/app.js"></script>')
    responses = [
        Document(json.dumps({"items": OTHER_RECORDS}), "https://cars.example/api/recommendations"),
        Document(json.dumps(STATE), "https://cars.example/api/search?page=1"),
    ]
    first = extract(shell, responses=responses)
    assert read_cars(first) == describe_cars(CARS)
    assert extract(shell, first.layout, responses=responses) == first


def test_unmarked_cents_are_recognized_by_their_size():
    state = {"ads": [build_record(car, price=car.price * 100) for car in CARS]}
    assert read_cars(extract(json.dumps(state))) == describe_cars(CARS)
    assert extract(json.dumps(state), market="JP").page.ads[0]["price"] == "1349000"


def test_price_that_could_be_cents_or_a_supercar_is_rejected():
    state = {"ads": [build_record(car, price=250_000 + car.id % 9 * 1000, mileage=3000) for car in CARS]}
    with pytest.raises(AmbiguousPriceError):
        extract(json.dumps(state))


def test_key_gives_the_scale_of_the_price():
    state = {"ads": [build_named_record(car, priceInLakhs=4.25) for car in CARS]}
    assert extract(json.dumps(state), market="IN").page.ads[0]["price"] == "425000"


def test_year_in_a_subtitle_is_not_given_to_a_car_that_has_none():
    state = {"ads": [build_record(car, year=None, subtitle="Dealer since 1972") for car in CARS]}
    assert {row["year"] for row in clean(extract(build_state_page(state)))} == {None}
