"""Any site with schema.org Car or Vehicle markup: CarGurus, AutoTrader and most dealers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from carprice.core.urls import normalize_url
from carprice.scraper.extraction.terms import get_label_field
from carprice.scraper.items import Ad, PageDefect
from carprice.scraper.parsing.document import Document, Page
from carprice.scraper.parsing.pagination_links import find_next_url, find_stated_total, has_scripted_next
from carprice.scraper.parsing.structured_data import (
    CONTAINER_TYPES,
    Item,
    StructuredData,
    get_item_types,
    get_local_name,
)
from carprice.scraper.parsing.values import (
    append_unit,
    build_ad,
    parse_count,
)
from carprice.scraper.sites.ad_text import join_equipment
from carprice.scraper.sites.schema_org_prices import find_asking_price, is_price_range

VEHICLE_TYPES = {
    "motorcycle": "motorcycle",
    "motorizedbicycle": "moped",
    "busorcoach": "bus",
    "car": None,
    "vehicle": None,
}
CAR_TYPES = {*VEHICLE_TYPES, "product"}
INDIVIDUAL_CAR_PROPERTIES = ("vehicleidentificationnumber", "mileagefromodometer")
SKIPPED_PROPERTIES = {"itemreviewed", "review", "isaccessoryorsparepartfor", "isvariantof", "model"}
STATUS_BY_AVAILABILITY = {"soldout": "sold", "outofstock": "removed", "discontinued": "removed", "reserved": "reserved"}
UNITS_BY_CODE = {"KMT": "km", "SMI": "mi", "KWT": "kW", "BHP": "hp", "HJ": "PS", "N12": "PS", "CMQ": "cc", "LTR": "l"}
VIN_PATTERN = re.compile(r"(?=.*[A-Z])(?=.*[1-9])[A-Z0-9]{17}")
CODED_DISTANCE_PATTERN = re.compile(r"(KMT|SMI) (.+)")
DISPLACEMENT_PATTERN = re.compile(r"(?<![\d.])\d(?:\.\d)? ?L\b")
POWER_PATTERN = re.compile(r"(?<![\d.])\d+ ?(?:hp|kW)\b")
LIST_TYPES = {"itemlist", "offercatalog"}
YEAR_PROPERTIES = ("datevehiclefirstregistered", "vehiclemodeldate", "modeldate", "productiondate", "releasedate")
SELLER_TYPES = {"autodealer": "dealer", "automotivebusiness": "dealer", "person": "private"}


def parse_page(document: Document) -> Page | None:
    data = StructuredData(document)
    notations = [_collect_items(roots, {}, []) for roots in (data.json_ld, data.microdata) if roots]
    if not notations:
        return None
    lists = [item for pairs in notations for item, _ in pairs if not LIST_TYPES.isdisjoint(get_item_types(item))]
    # A page that has both notations describes the same cars twice.
    cars = max((list(_iterate_ads(pairs, data, document)) for pairs in notations), key=len)
    ads = _fix_urls(_merge_by_vin(cars), document) or _parse_links(lists, data, document)
    totals = [
        total for item_list in lists if (total := parse_count(data.get_scalar(item_list, "numberofitems"))) is not None
    ]
    if not ads:
        is_empty = any(item_list.get("itemlistelement") == [] for item_list in lists) or 0 in totals
        return Page(total=max(totals, default=None)) if is_empty else None
    defects = set() if lists else {PageDefect.NO_LIST}
    if len(ads) == 1 and not lists and ads[0].get("url") == normalize_url(document.url):
        return Page(ads, defects=defects)
    # Many sites give the length of the page as numberOfItems, which is not the search's total.
    total = max((total for total in totals if total > len(ads)), default=None) or find_stated_total(document, len(ads))
    next_url = find_next_url(document)
    scripted_next = not next_url and has_scripted_next(document)
    return Page(
        ads,
        total,
        next_url=next_url,
        scripted_next=scripted_next,
        malformed_count=data.malformed_car_count,
        defects=defects,
    )


def _collect_items(value: Any, parent: Item, pairs: list[tuple[Item, Item]]) -> list[tuple[Item, Item]]:
    """Append each item under `value` with its parent item to `pairs`, depth first, and return `pairs`."""
    if isinstance(value, list):
        for child in value:
            _collect_items(child, parent, pairs)
    elif isinstance(value, dict):
        pairs.append((value, parent))
        for name, child in value.items():
            if type(child) in CONTAINER_TYPES and name not in SKIPPED_PROPERTIES:
                _collect_items(child, value, pairs)
    return pairs


def _iterate_ads(pairs: list[tuple[Item, Item]], data: StructuredData, document: Document) -> Iterator[Ad]:
    """Yield an ad per car among the items and parents in `pairs`. An offer may refer to its car by `@id`."""
    offers_by_car = defaultdict(list)
    for offer, _ in pairs:
        if "itemoffered" in offer:
            for car in data.get_items(offer, "itemoffered"):
                offers_by_car[id(car)].append(offer)
    for item, parent in pairs:
        if CAR_TYPES.isdisjoint(get_item_types(item)) or ("itemoffered" in parent and item.keys() == {"@id", "@type"}):
            continue
        offers = data.get_items(item, "offers") or offers_by_car.get(id(item), [])
        if not offers and "offer" in get_item_types(parent):
            offers = [parent]
        if _is_car_for_sale(item, parent, offers, data):
            yield _parse_ad(item, parent, offers or [item], data, document)


def _is_car_for_sale(item: Item, parent: Item, offers: list[Item], data: StructuredData) -> bool:
    """Return whether `item`, of one of CAR_TYPES, is one car for sale.

    A model with a price range or no price is not. A Product counts if it has a VIN or an odometer reading.
    """
    if not item.keys().isdisjoint(INDIVIDUAL_CAR_PROPERTIES):
        return True
    if get_item_types(item).isdisjoint(VEHICLE_TYPES):
        return False
    is_offered = bool(offers) or "offers" in item or "price" in item or "listitem" in get_item_types(parent)
    return is_offered and not any(is_price_range(offer, data) for offer in offers)


def _parse_ad(car: Item, parent: Item, offers: list[Item], data: StructuredData, document: Document) -> Ad:
    price = find_asking_price(offers, data, document.url)
    offer = price.offer
    engine = data.get_item(car, "vehicleengine") or {"name": car.get("vehicleengine")}
    engine_description = data.get_scalar(engine, "enginetype", "name")
    url = (
        document.resolve_link(data.get_scalar(car, "url"))
        or document.resolve_link(data.get_scalar(offer, "url"))
        or document.resolve_link("listitem" in get_item_types(parent) and data.get_scalar(parent, "url"))
        or document.resolve_link(data.get_scalar(car, "link"))
    )
    return build_ad(
        source_id=data.get_scalar(car, "sku", "productid") or data.get_scalar(offer, "sku"),
        url=normalize_url(url),
        vehicle_type=_get_vehicle_type(car),
        title=data.get_scalar(car, "name") or data.get_scalar(offer, "name"),
        make=data.get_scalar(car, "brand", "manufacturer") or _parse_reference_name(car.get("brand")),
        model=data.get_scalar(car, "model") or _parse_reference_name(car.get("model")),
        trim=data.get_scalar(car, "vehicleconfiguration"),
        year=data.get_scalar(car, *YEAR_PROPERTIES),
        odometer=_parse_quantity(car, "mileagefromodometer", data),
        price=price.amount,
        currency=price.currency,
        vat_included=price.vat_included,
        fuel=_strip_vocabulary_url(data.get_scalar(car, "fueltype") or data.get_scalar(engine, "fueltype")),
        transmission=_strip_vocabulary_url(data.get_scalar(car, "vehicletransmission")),
        body=data.get_scalar(car, "bodytype"),
        engine=_parse_quantity(engine, "enginedisplacement", data)
        or _search_text(DISPLACEMENT_PATTERN, engine_description),
        power=_parse_quantity(engine, "enginepower", data) or _search_text(POWER_PATTERN, engine_description),
        seats=data.get_scalar(car, "vehicleseatingcapacity", "seatingcapacity"),
        owners=data.get_scalar(car, "numberofpreviousowners"),
        **_parse_seller(offer, data),
        vin=data.get_scalar(car, "vehicleidentificationnumber"),
        colour=data.get_scalar(car, "color"),
        drivetrain=_strip_vocabulary_url(data.get_scalar(car, "drivewheelconfiguration")),
        condition=_strip_vocabulary_url(
            data.get_scalar(car, "itemcondition") or data.get_scalar(offer, "itemcondition")
        ),
        status=STATUS_BY_AVAILABILITY.get(get_local_name(data.get_scalar(offer, "availability"))),
        equipment=_parse_equipment(car, data),
        description=data.get_scalar(car, "description") or data.get_scalar(offer, "description"),
    )


def _get_vehicle_type(car: Item) -> str | None:
    item_types = get_item_types(car)
    for name, vehicle_type in VEHICLE_TYPES.items():
        if name in item_types:
            return vehicle_type
    return None


def _parse_seller(offer: Item, data: StructuredData) -> dict[str, Any]:
    """Return the fields that describe the seller of `offer` and the car's location."""
    seller = data.get_item(offer, "seller", "offeredby")
    place = data.get_item(offer, "availableatorfrom")
    if not seller and not place:
        return {}
    address = data.get_item(place, "address") or data.get_item(seller, "address")
    country = str(data.get_scalar(address, "addresscountry"))
    return {
        "market": country.upper() if len(country) == 2 else None,
        "seller_type": next((SELLER_TYPES[name] for name in get_item_types(seller) if name in SELLER_TYPES), None),
        "region": data.get_scalar(address, "addressregion"),
        "city": data.get_scalar(address, "addresslocality"),
    }


def _parse_equipment(car: Item, data: StructuredData) -> str | None:
    """Return the names of the properties that the car has, and the values of a property that lists its equipment."""
    if "additionalproperty" not in car and "amenityfeature" not in car:
        return None
    names: list[Any] = []
    for feature in (*data.get_items(car, "additionalproperty"), *data.get_items(car, "amenityfeature")):
        name = data.get_scalar(feature, "name")
        value = data.get_scalar(feature, "value")
        if get_label_field(str(name)) == "equipment":
            names += feature["value"] if isinstance(feature.get("value"), list) else [value]
        elif value is None or get_local_name(value) in ("true", "yes"):
            names.append(name)
    return join_equipment(names)


def _parse_quantity(item: Item, name: str, data: StructuredData) -> str | None:
    if name not in item:
        return None
    quantity = data.get_item(item, name)
    unit = data.get_scalar(quantity, "unitcode", "unittext")
    amount = data.get_scalar(quantity, "value") if quantity else data.get_scalar(item, name)
    if coded := CODED_DISTANCE_PATTERN.fullmatch(str(amount)):
        unit, amount = coded.groups()
    return append_unit(amount, UNITS_BY_CODE.get(str(unit).upper(), unit))


def _search_text(pattern: re.Pattern[str], value: Any) -> str | None:
    match = value and pattern.search(str(value))
    return match[0] if match else None


def _strip_vocabulary_url(value: Any) -> Any:
    return value.rpartition("/")[2] if isinstance(value, str) and value.startswith("http") else value


def _parse_reference_name(value: Any) -> str | None:
    """Return the name in the `@id` of an unresolved reference, such as /new-cars/land-rover#brand."""
    if not isinstance(value, dict):
        return None
    match = re.search(r"/([a-z][a-z0-9-]*)/?#(?:brand|model)$", str(value.get("@id")))
    return match[1].replace("-", " ") if match else None


def _merge_by_vin(ads: list[Ad]) -> list[Ad]:
    """Merge the `ads` that share a VIN. Two plug-ins of a site may each describe a car, with different fields."""
    merged: dict[str | int, Ad] = {}
    for index, ad in enumerate(ads):
        if not VIN_PATTERN.fullmatch(ad.get("vin", "")):
            merged[index] = ad
            continue
        key: str | int = ad["vin"]
        other = merged.get(key, {})
        if any(name in ad and other.get(name, ad[name]) != ad[name] for name in ("url", "source_id")):
            key = index  # one car may have two ads
        merged[key] = ad | merged.get(key, {})
    return list(merged.values())


def _fix_urls(ads: list[Ad], document: Document) -> list[Ad]:
    """Drop a URL that several stock numbers share, and give a page's only ad the URL of that page."""
    pairs = {(ad["url"], ad["source_id"]) for ad in ads if "url" in ad and "source_id" in ad}
    id_counts = Counter(url for url, _ in pairs)
    for ad in ads:
        if id_counts[ad.get("url", "")] > 1:
            del ad["url"]
    if len(ads) == 1 and document.url:
        ads[0].setdefault("url", normalize_url(document.url) or "")
    return ads


def _parse_links(lists: list[Item], data: StructuredData, document: Document) -> list[Ad]:
    """Return a bare link for each entry of `lists`. Its other fields come from the detail page."""
    entries = (entry for item_list in lists for entry in data.get_items(item_list, "itemlistelement"))
    hrefs = (
        data.get_scalar(entry, "url")
        or data.get_scalar(data.get_item(entry, "item"), "url", "@id")
        or data.get_scalar(entry, "item")
        for entry in entries
    )
    return [build_ad(url=normalize_url(url)) for url in map(document.resolve_link, hrefs) if url]
