import pytest

from carprice.core.markets import get_market
from carprice.ingest.parsing.prices import parse_price
from carprice.ingest.parsing.text_column import normalize_cell


@pytest.mark.parametrize(("text", "market_code", "price", "currency"), [
    ("Rs 4.25 lakh", "IN", 425_000, "INR"),
    ("₹4,25,000", "IN", 425_000, "INR"),
    ("1.2 Cr", "IN", 12_000_000, None),
    ("5.5L", "IN", 550_000, None),
    ("1 crore 25 lakh", "IN", 12_500_000, None),
    ("5.5 - 6.5 Lakh", "IN", 600_000, None),
    ("PKR 32.5 lacs", "PK", 3_250_000, "PKR"),
    ("Rs490k", "MU", 490_000, "MUR"),
    ("CHF 12’500.–", "CH", 12_500, "CHF"),
    ("7.500 € VB", "DE", 7_500, "EUR"),
    ("€ 23.990,-¹", "DE", 23_990, "EUR"),
    ("€12,500", "DE", 12_500, "EUR"),
    ("12.499,99 EUR", "DE", 12_499.99, "EUR"),
    ("329 900 kr", "SE", 329_900, "SEK"),
    ("329 900 kr", "NO", 329_900, "NOK"),
    ("$250,000", "MX", 250_000, "MXN"),
    ("U$S 12.500", "AR", 12_500, "USD"),
    ("$25,000 USD", "CA", 25_000, "USD"),
    ("9 500 $", "UA", 9_500, "USD"),
    ("R 199 900", "ZA", 199_900, "ZAR"),
    ("R$ 53.990", "BR", 53_990, "BRL"),
    ("45 mil", "BR", 45_000, None),
    ("Rp 185 Jt", "ID", 185e6, "IDR"),
    ("Rp 1,2 M", "ID", 1.2e9, "IDR"),
    ("₦ 4.5M", "NG", 4.5e6, "NGN"),
    ("1 Tỷ 250 Triệu", "VN", 1.25e9, None),
    ("1 Tỷ 050 Triệu", "VN", 1.05e9, None),
    ("12.80万", "CN", 128_000, None),
    ("609.8万円", "JP", 6_098_000, "JPY"),
    ("1,250만원", "KR", 12_500_000, "KRW"),
    ("1억 2,500만원", "KR", 125_000_000, "KRW"),
    ("1,2 млн руб.", "RU", 1_200_000, "RUB"),
    ("٤٥٬٠٠٠ ريال", "SA", 45_000, "SAR"),
    ("1.25E+04", "US", 12_500, None),
    ("was $21,900 now $19,750", "US", 19_750, "USD"),
    ("€ 11.990 € 12.990", "DE", 11_990, "EUR"),
    ("£12,995 Save £500", "GB", 12_995, "GBP"),
    ("£12,995 or £199/mo", "GB", 12_995, "GBP"),
    ("$18,500 ($1,000 price drop)", "US", 18_500, "USD"),
    ("RM 87,888 RM 1,139 / month", "MY", 87_888, "MYR"),
    ("11.900 € (10.000 € netto)", "DE", 11_900, "EUR"),
    ("11.900 € inkl. 19% MwSt.", "DE", 11_900, "EUR"),
])  # fmt: skip
def test_price_and_currency_are_parsed(text, market_code, price, currency):
    amount = parse_price(normalize_cell(text), get_market(market_code))
    assert (amount.value, amount.unit, amount.is_net) == (pytest.approx(price), currency, False)


@pytest.mark.parametrize("text", [
    "199 € mtl.", "mtl. 199 €", "3 195 kr/mån", "$289/mo; $999 down", "£199 pcm", "£199 a month", "249 €/mois",
    "€ 299 p/m", "299 € al mes", "EMI ₹9,500/m", "$89 per week", "Ask For Price", "POA",
])  # fmt: skip
def test_installments_and_text_are_not_prices(text):
    assert parse_price(text, get_market("DE")).error


@pytest.mark.parametrize(("text", "net"), [
    ("£9,995 + VAT", True), ("10.000 € netto", True), ("9 900 € HT", True), ("10.000 € zzgl. MwSt.", True),
    ("9 900 € net vendeur", False), ("$25,990 Excl. Govt. Charges", False), ("10.000 € MwSt. ausweisbar", False),
])  # fmt: skip
def test_net_price_is_detected(text, net):
    assert parse_price(text, get_market("GB")).is_net is net
