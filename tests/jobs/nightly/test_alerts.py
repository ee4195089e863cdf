from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest

from carprice.config.alerts import AlertSettings, CarFilter
from carprice.core.errors import CarpriceError
from carprice.demo.http_server import serve_ads
from carprice.jobs.nightly.alerts import send_car_alerts, send_failure_alert
from tests.support.dealer_imports import DAY, generate_ads, import_ads, retrain_test_market
from tests.support.mock_webhook import serve_webhook

ALL_CARS = CarFilter("All", {})


@pytest.fixture
def webhook():
    with serve_webhook() as server:
        yield server


@pytest.fixture
def second_webhook():
    with serve_webhook() as server:
        yield server


def cut_prices(engine, directory, alerts, count):
    """Import `count` cars, register the filters of `alerts`, cut each price by 500, and return the cars."""
    cars = generate_ads(count)
    import_ads(engine, directory, cars)
    with suppress(CarpriceError):  # an invalid URL is reported on every run
        send_car_alerts(engine, alerts)
    import_ads(engine, directory, cars.assign(price=cars["price"] - 500), as_of=DAY + timedelta(days=1))
    return cars


def count_price_cuts(webhook):
    return "".join(webhook.messages).count("Price cut")


def select_most_common_model(ads, count):
    return ads[ads["model"] == ads["model"].mode()[0]].dropna(subset="vin").head(count)


def test_new_deal_and_price_cut_are_each_sent_once_across_sources(engine, tmp_path, webhook):
    ads = generate_ads(400)
    bargain = select_most_common_model(ads, 1)
    market = ads.drop(bargain.index)
    reduced_car = select_most_common_model(market, 1)
    alerts = AlertSettings(
        (webhook.url,), filters=(CarFilter("Mine", {"model": reduced_car["model"].item().upper()}), ALL_CARS)
    )
    import_ads(engine, tmp_path, market)
    retrain_test_market(engine)
    send_car_alerts(engine, alerts)
    assert webhook.messages == []

    def import_on_day(day, cars, source):
        import_ads(engine, tmp_path, cars, as_of=DAY + timedelta(days=day), source=source)

    bargain = bargain.assign(price=(bargain["value"] * 0.83).astype(int))
    for source in ("dealer", "another site"):
        import_on_day(1, bargain, source)
        import_on_day(1, reduced_car.assign(price=reduced_car["price"] - 300), source)
    retrain_test_market(engine)
    send_car_alerts(engine, alerts)
    import_on_day(2, bargain, "a third site")
    send_car_alerts(engine, alerts)

    [message] = webhook.messages
    assert message.startswith("carprice: Mine")
    assert message.count(" deal: ") == 1
    assert f"{bargain['price'].item():,} USD" in message
    assert message.count("Price cut") == message.count(f"Price cut from {reduced_car['price'].item():,}") == 1


def test_failing_address_neither_blocks_nor_repeats_for_a_healthy_one(engine, query, tmp_path, webhook, second_webhook):
    alerts = AlertSettings(("hunter2", webhook.url, second_webhook.url), filters=(ALL_CARS,))
    cut_prices(engine, tmp_path, alerts, 30)

    webhook.max_count = 1
    for _ in range(2):
        with pytest.raises(CarpriceError, match=r"Entry 1 .* not a valid .* could not be sent to entry 2 "):
            send_car_alerts(engine, alerts)
        assert (count_price_cuts(webhook), count_price_cuts(second_webhook)) == (20, 30)
    webhook.max_count = 100
    summary = send_car_alerts(engine, replace(alerts, urls=(second_webhook.url, webhook.url)))

    assert summary == "Alerts sent: 10."
    assert webhook.messages == second_webhook.messages
    assert "hunter2" not in str([query(f"TABLE {table}") for table in ("runs", "alerted_cars", "alert_addresses")])


@pytest.mark.parametrize(
    ("service", "url", "max_length"),
    [
        ("discord.NotifyDiscord", f"discord://{'1' * 18}/{'t' * 64}", 2000),
        ("telegram.NotifyTelegram", "tgram://123456789:token/12345", 4096),
        ("pushover.NotifyPushover", f"pover://{'u' * 30}@{'t' * 30}", 1024),
    ],
    ids=["discord", "telegram", "pushover"],
)
def test_messages_fit_the_service_and_hold_whole_cars(
    engine, query, tmp_path, webhook, monkeypatch, service, url, max_length
):
    monkeypatch.setattr(f"apprise.plugins.{service}.notify_url", f"http://127.0.0.1:{webhook.server_port}/")
    monkeypatch.setattr(f"apprise.plugins.{service}.request_rate_per_sec", 0)
    webhook.max_length = max_length
    alerts = AlertSettings((url,), filters=(ALL_CARS,))
    cut_prices(engine, tmp_path, alerts, 25)
    query("""UPDATE ad_records SET "trim" = repeat('Люкс & <b> ', ad_id::int * 9),
                                   url = 'https://cars.example/' || repeat('x', 99) || ad_id""")

    assert send_car_alerts(engine, alerts) == "Alerts sent: 25."

    car_counts = [message.count("https://cars.example/") for message in webhook.messages]
    assert car_counts == [message.count("Price") for message in webhook.messages]
    assert sum(car_counts) == 25
    assert max(car_counts) > 1

    send_failure_alert(alerts, "A search failed. " * 1000)
    assert len(webhook.messages) == len(car_counts) + 1


def test_new_address_gets_no_earlier_alert_and_a_corrected_one_gets_the_undelivered(
    engine, tmp_path, webhook, second_webhook
):
    mistyped_alerts = AlertSettings(("hunter2",), filters=(ALL_CARS,))
    cut_prices(engine, tmp_path, mistyped_alerts, 1)

    send_car_alerts(engine, replace(mistyped_alerts, urls=(webhook.url,)))
    send_car_alerts(engine, replace(mistyped_alerts, urls=(webhook.url, second_webhook.url)))

    assert (count_price_cuts(webhook), count_price_cuts(second_webhook)) == (1, 0)


def test_alert_recorded_without_an_address_is_not_sent_again(engine, query, tmp_path, webhook):
    alerts = AlertSettings((webhook.url,), filters=(ALL_CARS,))
    cut_prices(engine, tmp_path, alerts, 2)
    query("INSERT INTO alerted_cars (listing_id, news, price) SELECT listing_id, 'price cut', price FROM ads LIMIT 1")

    assert send_car_alerts(engine, alerts) == "Alerts sent: 1."


def test_small_cuts_are_sent_only_when_they_add_up(engine, tmp_path, webhook):
    car = generate_ads(1)
    alerts = AlertSettings((webhook.url,), filters=(ALL_CARS,))
    message_counts = []
    for day, price in enumerate([20_000, 19_999, 19_950, 19_890, 19_889, 21_000, 20_999, 19_000]):
        import_ads(engine, tmp_path, car.assign(price=price), as_of=DAY + timedelta(days=day))
        send_car_alerts(engine, alerts)
        message_counts.append(len(webhook.messages))

    assert message_counts == [0, 0, 0, 1, 1, 1, 1, 2]
    assert "Price cut from 19,999" in webhook.messages[0]
    assert " mi, 19,890 USD" in webhook.messages[0]


def test_cars_outside_the_filter_send_nothing(engine, tmp_path, webhook):
    filters = (CarFilter("Cheap", {"max_price": 100}), CarFilter("x", {"make": "' OR 1=1"}))
    alerts = AlertSettings((webhook.url,), filters=filters)
    cut_prices(engine, tmp_path, alerts, 1)

    assert send_car_alerts(engine, alerts).startswith("Alerts sent: 0.")


def test_filter_value_that_no_listing_has_is_reported(engine, tmp_path, webhook):
    import_ads(engine, tmp_path, generate_ads(2).assign(make=["Volkswagen", "Toyota"], model=["Golf", "Corolla"]))
    cases = [
        ({"make": "toyota", "model": "COROLLA", "max_price": 1}, None),
        ({"model": "Corola"}, 'no listing has the model "Corola". Did you mean "Corolla"?'),
        ({"model": "Golf GTI"}, 'no listing has the model "Golf GTI". Did you mean "Golf"?'),
        ({"make": "VW", "model": "Golf"}, 'no listing has the make "VW". Did you mean "Volkswagen"?'),
        ({"make": "Toyota", "model": "Golf"}, 'no Toyota listing has the model "Golf".'),
        ({"fuel": "steam"}, 'no listing has the fuel "steam".'),
    ]
    filters = tuple(CarFilter("Mine", conditions) for conditions, _ in cases)

    summary = send_car_alerts(engine, AlertSettings((webhook.url,), filters=filters))

    warnings = summary.split(' The alert filter "Mine" matches nothing: ')[1:]
    assert warnings == [warning for _, warning in cases if warning]


def test_first_crawl_of_a_search_sends_nothing(carprice, configure, engine, webhook, query):
    send_car_alerts(engine, AlertSettings((webhook.url,), filters=(ALL_CARS,)))
    with serve_ads(generate_ads(200), per_page=200) as url:
        configure(
            f'[[search]]\nurl = "{url}"\nmarket = "US"\n[alerts]\nto = "{webhook.url}"\ncars = [{{name = "All"}}]'
        )

        assert "Alerts sent: 0." in carprice("run").stdout

    assert query("SELECT * FROM deals")
    assert webhook.messages == []


def test_failure_alert_is_sent_when_the_database_is_unreachable(carprice, configure, webhook, tmp_path):
    configure(f'[alerts]\nto = ["invalid", "{webhook.url}"]')
    carprice.env["CARPRICE_DATABASE_URL"] = f"postgresql://me:hunter2@/cars?host={tmp_path}"

    line = carprice.run_expecting_error("run")

    [message] = webhook.messages
    assert message.startswith("carprice: the nightly run failed\nCannot reach the database")
    assert "hunter2" not in line + message


def test_reserved_car_is_not_a_deal_and_sends_no_alert(engine, query, tmp_path, webhook):
    alerts = AlertSettings((webhook.url,), filters=(ALL_CARS,))
    send_car_alerts(engine, alerts)
    import_ads(engine, tmp_path, generate_ads(200))
    retrain_test_market(engine)

    query("UPDATE ad_records SET status = 'reserved'")
    assert query("SELECT FROM deals") == []
    assert send_car_alerts(engine, alerts) == "Alerts sent: 0."

    query("UPDATE ad_records SET status = NULL")
    deal_count = len(query("SELECT FROM deals"))
    assert deal_count > 0
    assert send_car_alerts(engine, alerts) == f"Alerts sent: {deal_count}."
