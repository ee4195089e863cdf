"""Sends alerts through Apprise: for a failed nightly run, and for new deals and price cuts that match a filter."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Engine, Row, select, text
from sqlalchemy.dialects.postgresql import insert

from carprice.config.alerts import AlertSettings, CarFilter
from carprice.core.amounts import format_distance
from carprice.core.errors import CarpriceError
from carprice.core.escaping import replace_control_characters
from carprice.db.run_log import record_run
from carprice.db.schema.alerts import alert_addresses, alert_filters, alerted_cars
from carprice.db.schema.valuations import IS_DEAL_SQL
from carprice.jobs.nightly.alert_delivery import AlertAddress, DeliveryError, list_addresses
from carprice.jobs.nightly.alert_filters import build_filter_parameters, build_filter_sql, describe_unknown_values

MAX_CARS_PER_FILTER = 100  # in one run; the next run sends the rest
MAX_NAME_LENGTH = 120  # of a car or a filter, so that one car fits a message
MIN_PRICE_CUT_SHARE = 0.005  # a share, so that it holds in every currency
SELECT_ALERTS_SQL = """
    WITH recent_runs AS (
        -- A search's first crawl is excluded, because every ad in it is new.
        SELECT run_id FROM runs r
        WHERE started_at > :since AND (kind <> 'crawl' OR EXISTS (
            SELECT FROM runs earlier
            WHERE (earlier.kind, earlier.subject) = (r.kind, r.subject)
              AND earlier.run_id < r.run_id AND earlier.status IN ('ok', 'incomplete')))
    ), cars AS (
        SELECT l.listing_id, l.market, l.year, l.make, l.model, l.trim, l.odometer_km, l.price, l.currency, l.url,
               v.value, v.value_currency, v.deal, v.discount, v.is_deal
        FROM listings l LEFT JOIN (SELECT *, {is_deal} AS is_deal FROM valuations) v USING (listing_id)
        WHERE l.active AND NOT l.own AND NOT l.excluded AND l.price IS NOT NULL
            AND v.deal IS DISTINCT FROM 'suspect'
          AND l.status IS NULL AND {conditions}
    ), candidates AS (
        SELECT cars.*, price_change.previous_price, sent.min_alerted_price,
               is_deal AND oldest_ad.first_run_id IN (TABLE recent_runs) AS is_new_deal
        FROM cars
        JOIN ad_records oldest_ad ON oldest_ad.ad_id = cars.listing_id
        CROSS JOIN LATERAL (
            -- The previous price is from the same ad, or from an inactive ad that a re-post replaced.
            -- A higher price that is still active on another site is not a price cut.
            WITH changes AS (
                SELECT after.ad_id, after.observed_at, after.price,
                       (array_agg(before.price ORDER BY before.observed_at DESC))[1] AS old_price
                FROM price_history after
                JOIN price_history before
                  ON before.listing_id = cars.listing_id AND before.observed_at < after.observed_at
                JOIN ads ON ads.ad_id = before.ad_id AND (ads.ad_id = after.ad_id OR NOT ads.active)
                WHERE after.listing_id = cars.listing_id AND before.currency = cars.currency
                  AND after.run_id IN (TABLE recent_runs)
                GROUP BY after.ad_id, after.observed_at, after.price
            )
            -- The latest price that is above the threshold, so that small cuts add up.
            SELECT (array_agg(old_price ORDER BY observed_at DESC))[1] AS previous_price FROM changes
            WHERE cars.price <= old_price * (1 - :min_cut_share)
              AND ad_id IN (SELECT ad_id FROM changes WHERE price = cars.price AND old_price > price)
        ) AS price_change
        CROSS JOIN LATERAL (
            -- A listing's ID is that of its oldest ad, so this also finds alerts sent before a merge.
            SELECT min(alerted.price) AS min_alerted_price
            FROM ads JOIN alerted_cars alerted ON alerted.listing_id = ads.ad_id
            WHERE ads.listing_id = cars.listing_id AND (
                alerted.url_hash = :url_hash OR alerted.url_hash IS NULL
                OR alerted.sent_at < (SELECT since FROM alert_addresses WHERE url_hash = :url_hash))
        ) AS sent
    )
    SELECT *, CASE WHEN previous_price > price THEN 'price cut' ELSE 'deal' END AS alert_type FROM candidates
    WHERE (previous_price > price AND price <= coalesce(min_alerted_price, previous_price) * (1 - :min_cut_share))
       OR (is_new_deal AND min_alerted_price IS NULL)
    ORDER BY discount DESC NULLS LAST, listing_id LIMIT {limit}
"""


def send_car_alerts(engine: Engine, alerts: AlertSettings) -> str:
    """Send the new deals and price cuts that match each of `alerts.filters`, and return a summary.

    An address that fails stops no other. The failures are raised at the end.
    """
    with record_run(engine, "alerts", "saved filters") as run, engine.connect() as connection:
        addresses = list_addresses(alerts.urls)
        _register_addresses(connection, addresses)
        filters = [(car_filter, _register_filter(connection, car_filter)) for car_filter in alerts.filters]
        sent_listing_ids: set[int] = set()
        failures = []
        for address in addresses:
            try:
                address.validate()  # reports an invalid URL even if there is nothing to send
                for car_filter, since in filters:
                    cars = _select_pending_cars(connection, address, car_filter, since)
                    for listing_id in _send_cars(connection, address, car_filter, cars):
                        sent_listing_ids.add(listing_id)
            except DeliveryError as error:
                failures.append(str(error))
        sentences = [*failures, f"Alerts sent: {len(sent_listing_ids)}."]
        for car_filter in alerts.filters:
            sentences += describe_unknown_values(connection, car_filter)
        run.message = " ".join(sentences)
        if failures:
            raise CarpriceError(run.message)
        return run.message


def send_failure_alert(alerts: AlertSettings, error_message: str) -> None:
    """Report that the nightly run failed, unless that alert is disabled."""
    if alerts.notify_on_failure:
        for address in list_addresses(alerts.urls):
            with suppress(DeliveryError):  # it must not mask the run's own error
                address.send_message("carprice: the nightly run failed", [error_message], truncate=True)


def _select_pending_cars(
    connection: Connection, address: AlertAddress, car_filter: CarFilter, since: datetime
) -> Sequence[Row[Any]]:
    conditions = build_filter_sql(car_filter.conditions)
    query = SELECT_ALERTS_SQL.format(conditions=conditions, is_deal=IS_DEAL_SQL, limit=MAX_CARS_PER_FILTER)
    parameters = {"since": since, "url_hash": address.url_hash, "min_cut_share": MIN_PRICE_CUT_SHARE}
    return connection.execute(text(query), parameters | build_filter_parameters(car_filter.conditions)).all()


def _send_cars(
    connection: Connection, address: AlertAddress, car_filter: CarFilter, cars: Sequence[Row[Any]]
) -> Iterator[int]:
    """Send `cars`, record each message as soon as it is delivered, and yield the listing IDs in it."""
    title = f"carprice: {car_filter.name[:MAX_NAME_LENGTH]}"
    paragraphs = [_format_alert(car) for car in cars]
    for batch in address.split_into_messages(title, paragraphs):
        address.send_message(title, paragraphs[batch])
        _record_sent_alerts(connection, address, cars[batch])
        yield from (car.listing_id for car in cars[batch])


def _register_addresses(connection: Connection, addresses: Sequence[AlertAddress]) -> None:
    for address in addresses:
        connection.execute(insert(alert_addresses).values(url_hash=address.url_hash).on_conflict_do_nothing())
    connection.commit()


def _register_filter(connection: Connection, car_filter: CarFilter) -> datetime:
    """Store `car_filter` if it is new, and return the timestamp of its first use."""
    conditions = json.dumps(car_filter.conditions, sort_keys=True)
    connection.execute(insert(alert_filters).values(conditions=conditions).on_conflict_do_nothing())
    connection.commit()
    since: datetime = connection.scalars(select(alert_filters.c.since).filter_by(conditions=conditions)).one()
    return since


def _record_sent_alerts(connection: Connection, address: AlertAddress, cars: Sequence[Row[Any]]) -> None:
    rows = [{"listing_id": car.listing_id, "news": car.alert_type, "price": car.price} for car in cars]
    connection.execute(alerted_cars.insert().values(url_hash=address.url_hash), rows)
    connection.commit()


def _format_alert(car: Row[Any]) -> str:
    name = " ".join(str(word) for word in (car.year, car.make, car.model, car.trim) if word)[:MAX_NAME_LENGTH]
    if car.alert_type == "price cut":
        headline = f"Price cut from {car.previous_price:,.0f}: {name}"
    else:
        headline = f"{car.deal.title()} deal: {name}"
    value_suffix = "" if car.value_currency == car.currency else f" {car.value_currency}"
    phrases = [
        headline,
        format_distance(car.odometer_km, car.market) if car.odometer_km else None,
        f"{car.price:,.0f} {car.currency}",
        f"valued at {car.value:,.0f}{value_suffix}" if car.deal else None,
    ]
    lines = [", ".join(filter(None, phrases)), car.url or f"listing {car.listing_id}"]
    return "\n".join(map(replace_control_characters, lines))
