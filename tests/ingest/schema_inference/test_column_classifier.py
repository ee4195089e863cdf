import pytest

from carprice.core.errors import CarpriceError

ROW = "Toyota;Corolla;2018;61000;14500"


CARS = [
    "Ford;Focus;2012;5200",
    "Opel;Astra;2015;7900",
    "Kia;Ceed;2018;11400",
    "Seat;Leon;2021;17800",
]


def build_table(**columns):
    """Return CARS as CSV, repeated to the length of the added `columns`."""
    header = ";".join(["make;model;year;price", *columns])
    rows = [
        ";".join([CARS[index % len(CARS)], *cells]) for index, cells in enumerate(zip(*columns.values(), strict=True))
    ]
    return "\n".join([header, *rows, ""])


@pytest.mark.parametrize("header", [
    "Make;Model;Year;Mileage;Price",
    "MANUFACTURER_NAME;MODELNAME;YEAROFREGISTRATION;ODOMETERVALUE;PRICEEUR",
    "vehicle.brand;vehicle.model;vehicle.firstRegistration;vehicle.mileageInKm;price.amount",
    "Marke;Modell;Erstzulassung;Kilometerstand;Preis (€)",
    "marque;modèle;miseencirculation;kilométragecompteur;prix TTC",
    "Marca;Línea;Modelo;Kilometraje;Precio",
    "Merk;Model;Bouwjaar;Tellerstand;Vraagprijs",
    "Značka;Model;Rok výroby;Najeto;Cena",
    "Марка;Модель;Год выпуска;Пробег, км;Цена",
    "品牌;车系;上牌时间;表显里程;车主报价",
    "メーカー;車種;年式;走行距離;本体価格",
    "제조사;모델;연식;주행거리;가격",
    "الماركة;الموديل;سنة الصنع;الممشى;السعر",
    "Hãng xe;Dòng xe;Năm sản xuất;Số Km đã đi;Giá",
    "Brand;Type;Model;Miileage;Asking",
    "a;b;c;Mileage;Price",
])  # fmt: skip
def test_headers_are_mapped_in_any_language_and_style(clean, header):
    [car] = clean(f"{header}\n{ROW}\n", "DE").cars
    assert [car[name] for name in ("make", "model", "year", "odometer_km", "price")] == [
        "Toyota", "Corolla", 2018, 61000, 14500,
    ]  # fmt: skip


def test_mileage_is_fuel_economy_in_india_and_miles_in_britain(clean):
    india = clean("name,year,mileage,price\nMaruti Swift,2015,20.4,425000\nHonda City,2016,17.8,625000\n", "IN")
    britain = clean("name,year,mileage,price\nFord Ka,2015,20400,4250\n", "GB")
    assert (india["odometer_km"], india["consumption_l_per_100km"][0]) == ([None, None], pytest.approx(4.902))
    assert britain["odometer_km"] == [32831]


def test_headers_that_resemble_fields_become_extras(clean):
    extra_cells = {
        "New Price": "30000", "Monthly price": "250", "Price (monthly)": "250", "Engine cylinders": "4",
        "power sliding door": "1", "Range": "450 km", "annual mileage": "12000", "lease end": "2024-01-01",
        "Puissance fiscale": "7", "title": "clean", "state": "used", "Tax": "£150", "Fuel tank": "45", "one_owner": "1",
    }  # fmt: skip
    result = clean(
        f"make;model;year;{';'.join(extra_cells)};Price\nFord;Focus;2018;{';'.join(extra_cells.values())};9500\n", "GB"
    )
    assert {header for header, field in result.fields.items() if field == "extras"} == set(extra_cells)
    assert result.json("extras")[0]["new_price"] == "30000"


def test_content_determines_field_under_unknown_header(clean):
    result = clean("c1,c2,c3,c4,c5,c6\nFord Focus,2018,61 000 km,Diesel,Manual,€9.500\n", "DE")
    assert list(result.fields.values()) == ["title", "year", "odometer", "fuel", "transmission", "price"]


def test_model_column_beside_series_column_is_trim(clean):
    result = clean("Marka;Seri;Model;Yıl;Fiyat\nRenault;Clio;1.5 dCi Joy;2015;515.000 TL\n", "TR")
    assert (result["model"], result.fields["Model"]) == (["Clio"], "trim")


def test_result_is_independent_of_column_order(clean):
    header = ["list price", "price", "brand", "year", "km", "colour"]
    row = ["9900", "9500", "Ford", "2018", "61000", "red"]
    forward, backward = (clean(f"{','.join(header[::step])}\n{','.join(row[::step])}\n", "DE") for step in (1, -1))
    assert forward.cars == backward.cars


@pytest.mark.parametrize(("text", "message"), [
    ("employee,department,hired\nA,Sales,2019\n", "cars.csv: .*column"),
    ("name,year built,price\nRose Cottage,1988,250000\n", "no column describes a car"),
    ("make,year,purchase price\nFord,2018,9500\n", "is a price column"),
    ("make,year,price north,price south\nFord,2018,9500,9900\n", "is a price column"),
])  # fmt: skip
def test_file_without_cars_or_prices_is_rejected(clean, text, message):
    with pytest.raises(CarpriceError, match=message):
        clean(text, "US")


def test_blank_price_column_does_not_change_other_mappings(clean):
    template = "name,year,Selling_Price,Retail price,Kms_Driven,colour\nHonda City,2014,{},5.59,27000,red\n"
    [priced] = clean(template.format("3.35"), "IN").cars
    [blank] = clean(template.format(""), "IN", for_valuing=True).cars
    differing = {name for name in priced if priced[name] != blank[name]}
    assert differing == {"price", "vat_included", "cells_hash", "seen_at", "first_seen", "last_seen"}
    assert blank["seen_at"] is None


@pytest.mark.parametrize(("header", "cells", "expected_field"), [
    ("Status", "Available|Sold|In prep|In transit", "status"),
    ("Status", "Used|New|Used|Certified", "extras"),
    ("title_status", "clean|salvage|clean|rebuilt", "extras"),
    ("Estado", "Vendido|Disponible|Disponible|Reservado", "status"),
    ("Estado", "Jalisco|Sonora|Puebla|Sonora", "region"),
    ("isActive", "1|0|1|1", "active_flag"),
    ("Verkauft", "ja|nein|nein|nein", "sold_flag"),
    ("sold", "2024-03-01|2024-04-11|2024-02-19|2024-05-02", "sold_at"),
    ("removed_at", "2024-03-01|||2024-05-02", "ended_at"),
    ("tanggal_scraping", "2024-03-05|2024-03-09|2024-03-05|2024-03-12", "seen_at"),
    ("抓取日", "2024-03-05|2024-03-09|2024-03-05|2024-03-12", "seen_at"),
    ("fetch_time", "0.31|0.52|0.27|0.44", "extras"),
    ("availability", "in stock|not available|in stock|in stock", "status"),
    ("state_of_vehicle", "USED|CPO|CPO|CPO", "extras"),
    ("equipo.Versión", "Trend|Enjoy|Drive|FR", "trim"),
    ("warranty.version", "Basic|Plus|Basic|Gold", "extras"),
    ("initial_price", "5500|7900|11900|18500", "initial_price"),
    ("zuzu", "187340|141205|96871|38412", "odometer"),
    ("zuzu", "38412|141205|96871|187340", "extras"),
    ("zuzu", "187|141|96|38", "extras"),
    ("zuzu", "2024-03-05|2024-03-05|2024-03-12|2024-03-12", "seen_at"),
    ("zuzu", "2024-03-05|2023-07-19|2024-01-12|2022-11-30", "extras"),
    ("zuzu", "2024-03-01|2024-03-01|2024-09-01|2024-09-01", "extras"),
    ("zuzu", "2091-03-05|2091-03-05|2091-03-05|2091-03-05", "extras"),
    ("Objekt-ID", "A7731|A1920|B5512|A8804", "source_id"),
    ("Objekt-ID", "A7731|A7731|A7731|A8804", "extras"),
    ("model_id", "A7731|A1920|B5512|A8804", "extras"),
    ("dealer_id", "A7731|A1920|B5512|A8804", "extras"),
    ("zuzu", "A7731|A1920|B5512|A8804", "extras"),
])  # fmt: skip
def test_content_disambiguates_header(clean, header, cells, expected_field):
    assert clean(build_table(**{header: cells.split("|")}), "DE").fields[header] == expected_field


def test_date_column_of_a_change_log_does_not_discredit_the_ad_id(clean):
    days = ["2024-03-05"] * 4 + ["2024-03-12"] * 4
    ids = ["61204417", "61190032", "61207785", "61100958"] * 2
    assert clean(build_table(**{"Date": days, "Ad ID": ids}), "DE")["source_id"] == ids


def test_code_that_recurs_across_days_is_source_id(clean):
    days = ["2024-03-05"] * 4 + ["2024-03-12"] * 4
    codes = ["61204417", "61190032", "61207785", "61100958"] * 2
    assert clean(build_table(zuzu=days, lala=codes), "DE")["source_id"] == codes


@pytest.mark.parametrize("header", ["euro", "euronormBE", "zuzu", "value"])
def test_emission_class_is_not_a_price(clean, header):
    content = f"title;{header}\nFord Focus;Euro 5\nOpel Astra;EURO 6d-TEMP\nKia Ceed;Euro 6\n"
    result = clean(content, "NL", for_valuing=True)
    assert (result.fields[header], result["price"]) == ("extras", [None] * 3)


@pytest.mark.parametrize("header", [
    "Lager-Nr", "Lager-Nr.", "Lagernr", "Fzg-Nr", "Fahrzeug-Nr", "Bestands-Nr", "Int. Nr", "N° de stock", "N° VO",
    "Nº stock", "Codice veicolo", "Nr. magazynowy", "Stock#", "Unit #", "Vehicle ID", "Anzeigen-Nr.", "N° d'annonce",
    "Código do veículo", "Voorraadnr.", "STK NO", "在庫番号", "№ авто",
])  # fmt: skip
@pytest.mark.parametrize("ids", ["731|192|551|880", "24/118|24/131|23/907|25/002"])
def test_subject_with_number_abbreviation_is_the_ad_id(clean, header, ids):
    assert clean(build_table(**{header: ids.split("|")}), "DE")["source_id"] == ids.split("|")


@pytest.mark.parametrize(("header", "cells"), [
    ("Fahrzeug-Nr", "1|2|3|4"), ("Car #", "1|2|3|4"), ("Codice veicolo", "K7731|K7731|K5512|K5512"),
    ("Novo", "731|192|551|880"), ("Void", "731|192|551|880"), ("Motor-Nr", "731|192|551|880"),
])  # fmt: skip
def test_row_number_or_shared_code_is_not_the_ad_id(clean, header, cells):
    result = clean(build_table(**{header: cells.split("|")}), "DE")
    assert result.fields[header] not in ("source_id", "stock_number")


def test_vehicle_number_that_recurs_across_days_is_the_ad_id(clean):
    columns = {"scraped_at": ["2024-03-05"] * 4 + ["2024-03-12"] * 4, "Fzg-Nr": ["7731", "1920", "5512", "8804"] * 2}
    assert clean(build_table(**columns), "DE")["source_id"] == columns["Fzg-Nr"]
