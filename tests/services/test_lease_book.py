import csv
import json
from io import StringIO

import pandas as pd
import pytest

import carprice
from carprice.config.import_options import ImportOptions
from carprice.ingest.cleaning.lease_amounts import infer_amount_field
from carprice.ingest.cleaning.lease_columns import LeaseTerms
from carprice.jobs.import_file import import_file
from carprice.services.input_files import read_records
from carprice.services.lease_book import COMPARISON_COLUMNS, build_comparison_rows, compute_lease_totals
from carprice.services.valuation import ValuationService
from tests.support.dealer_imports import DAY, retrain_test_market
from tests.support.synthetic_listings import generate_market

BOOK = """Vehicle,Mileage,Lease end,List price,Contract residual
2020 Toyota Camry LE,40000,2026-05-01,30000,25000
2021 Toyota Camry LE,30000,2026-05-01,32000,10%
2021 Toyota Camry LE,35000,2026-05-01,,
2020 Toyota Camry LE,45000,2020-05-01,31000,14000
"""


@pytest.fixture
def value_book(trained_connection, valuation_service, tmp_path):
    def value(headers, rows, **options):
        path = tmp_path / "book.csv"
        lines = [f"2020 Toyota Camry LE;40000;2026-05-01;{cells}\n" for cells in rows]
        path.write_text(f"Vehicle;Mileage;Lease end;{headers}\n{''.join(lines)}", "utf-8")
        return valuation_service.value_file(
            trained_connection, read_records(path), path.name, ImportOptions(**options), LeaseTerms()
        )

    return value


@pytest.fixture
def value_lease(value_book):
    def value(headers, cells, **options):
        batch = value_book(headers, [cells], **options)
        return batch, dict(zip(COMPARISON_COLUMNS, build_comparison_rows(batch)[0], strict=True))

    return value


@pytest.mark.parametrize(
    ("headers", "cells", "column_map"),
    [
        ("List price;Contract residual", "30000;13500", {}),
        ("list_price;residual_value", "$30,000.00;$13,500.00", {}),
        ("MSRP (USD);Residual (% of MSRP)", "30000;45", {}),
        ("Original list price;RV", "30k;45 %", {}),
        ("listPrice;residualPct", "30000;0.45", {}),
        ("List price;RV;RV %", "30000;13500;44", {}),
        ("List price;RV;RV %", "30000;;45", {}),
        ("List price;Catalogue price;GFV", "30000;31000;13500", {}),
        ("List price (000s);Residual value (000s)", "30;13.5", {}),
        ("Bruttolistenpreis;Kalk. Restwert", "30.000,00;13.500", {}),
        ("Listenpreis;Restwert in Prozent", "30000;45,0", {}),
        ("Prix catalogue TTC;Valeur résiduelle", "30 000;0,450", {}),
        ("Precio de lista;Valor residual", "30000;45", {}),
        ("Prezzo di listino;Valore residuo", "30000;13500", {}),
        ("Cataloguswaarde;Restwaarde", "30000;13500", {}),
        ("Price;Floor", "30000;45", {"Price": "list_price", "Floor": "contract_residual:%"}),
    ],
)
def test_amounts_are_read_and_the_list_price_is_no_asking_price(value_lease, headers, cells, column_map):
    batch, comparison = value_lease(headers, cells, column_map=column_map)

    [result] = batch.results
    assert comparison == {
        "residual_percent_of_list": round(result.residual.value / 300, 1),
        "residual_contract": 13_500,
        "exposure": 13_500 - result.residual.value,
        "exposure_reason": None,
    }
    assert result.deal is None
    assert batch.input.get_parsed_cars()[0].price is None
    assert result.value == value_lease("RV", "1")[0].results[0].value


@pytest.mark.parametrize(
    ("headers", "cells", "expected_reason"),
    [
        ("RV", "45%", "has no list price"),
        ("List price;RV", "30000;145%", "not from 0 to 100%"),
        ("List price;RV", "30000;-13500", '"RV" cannot be read'),
        ("List price;RV", "30000;open", '"RV" cannot be read'),
        ("List price;RV", "30;13.5", "under 10% of its value"),
        ("List price;RV", "30000;€13,500", "in EUR, and its value in USD"),
        ("List price (CAD);RV", "30000;45%", "in CAD"),
        ("Currency;RV", "CAD;13500", "in CAD"),
        ("Restwert netto", "13500", "excludes VAT"),
    ],
)
def test_incomparable_contract_residual_keeps_the_residual_value(value_lease, headers, cells, expected_reason):
    batch, comparison = value_lease(headers, cells)

    assert batch.results[0].residual.value
    assert comparison["exposure"] is None
    assert expected_reason in comparison["exposure_reason"]


@pytest.mark.parametrize(
    ("headers", "rows"),
    [
        ("List price;RV", ["30000;13500", "32000;14000"]),
        ("List price;RV", ["30000;45%", "32000;50%"]),
        ("List price;RV", ["30000;13500", ";45%", "open;45%"]),
        ("List price;RV;RV %", ["30000;;45", "32000;14000;"]),
        ("List price", ["30000", "32000"]),
        ("RV", ["13500", "14000"]),
    ],
)
def test_each_lease_of_a_book_is_compared_as_it_is_alone(value_book, value_lease, headers, rows):
    expected_comparisons = [tuple(value_lease(headers, cells)[1].values()) for cells in rows]

    assert list(map(tuple, build_comparison_rows(value_book(headers, rows)))) == expected_comparisons


def test_asking_price_beside_a_list_price_is_rated(value_lease):
    batch, _ = value_lease("List price;Asking price", "30000;19000")

    assert batch.input.get_parsed_cars()[0].price == 19_000
    assert batch.results[0].deal


@pytest.mark.parametrize("header", ["Price", "Listing price", "Listing", "Residual date", "CRV", "Discount % of list"])
def test_similar_header_is_no_amount(header):
    assert infer_amount_field(header) is None


def test_command_line_keeps_one_row_per_lease_and_prints_totals(read_only_cli):
    (read_only_cli.directory / "book.csv").write_text(BOOK)

    output = read_only_cli("value", "book.csv", "--format", "csv")
    table = read_only_cli("value", "book.csv").stdout

    rows = list(csv.DictReader(StringIO(output.stdout)))
    residuals = [int(row["residual"]) for row in rows[:3]]
    assert [row["residual_contract"] for row in rows] == ["25000", "3200", "", "14000"]
    assert [row["exposure_reason"] for row in rows[2:]] == ["it has no contract residual", "it has no residual value"]
    for text in (output.stderr, table):
        assert "Totals in USD: 4 leases, 1 without a residual value." in text
        assert f"Residual value of 3 leases: {sum(residuals):,}" in text
        assert f"{25_000 - residuals[0]:,} on 1 lease at a loss" in text
        assert "No exposure for 2 leases, with contract residuals of 14,000" in text


def test_python_client_returns_the_comparison_and_totals(trained_settings):
    with carprice.connect(trained_settings.database_url) as client:
        values = client.value_cars(pd.read_csv(StringIO(BOOK)))

    [totals] = json.loads(json.dumps(values.attrs["lease_totals"]))
    compared_residual = values["residual"][:2].sum()
    assert values["deal"].isna().all()
    assert values["exposure"].notna().tolist() == [True, True, False, False]
    assert (totals["leases"], totals["leases_without_residual"], totals["leases_with_exposure"]) == (4, 1, 2)
    assert (totals["value"], totals["residual"]) == (values["value"][:3].sum(), values["residual"].sum())
    assert (totals["list_price"], totals["residual_contract"]) == (62_000, 28_200)
    assert totals["residual_percent_of_list"] == round(compared_residual / 620, 1)
    assert totals["exposure"] == 28_200 - compared_residual


def test_currencies_are_totaled_separately(engine, tmp_path):
    path = tmp_path / "cars.csv"
    generate_market(50)[["make", "model", "year", "odometer_km", "price"]].to_csv(path, index=False)
    for market in ("US", "CA"):
        import_file(engine, path, ImportOptions(market, as_of=DAY))
        retrain_test_market(engine, market)
    path = tmp_path / "book.csv"
    rows = [
        f"{country},2020 Toyota Camry LE,40000 km,24,{amount}"
        for country, amount in (("US", 9000), ("CA", 11000), ("FR", 7000))
    ]
    path.write_text("\n".join(["Country,Vehicle,Mileage,Months remaining,Contract residual", *rows]))

    with engine.connect() as connection:
        batch = ValuationService().value_file(connection, read_records(path), path.name, ImportOptions(), LeaseTerms())

    totals = [(row["currency"], row["leases"], row["residual_contract"]) for row in compute_lease_totals(batch)]
    assert totals == [("CAD", 1, 11_000), ("USD", 1, 9_000), (None, 1, None)]
