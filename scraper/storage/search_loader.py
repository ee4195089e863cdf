"""Loads one search's observations, checks the crawl for anomalies, and retires the missing ads."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Connection, func

from carprice.db.bulk_copy import copy_rows
from carprice.ingest.loading import load_batches, mark_ads_seen, retire_ads
from carprice.ingest.records import CleanedBatch
from carprice.scraper.crawl.item_keys import SUFFIX_SEPARATOR, get_fallback_keys
from carprice.scraper.crawl.result import CrawlResult
from carprice.scraper.items import ENDED_STATUSES, AdObservation, SearchResults, is_link
from carprice.scraper.storage.ad_relinking import StoredAdIndex
from carprice.scraper.storage.anomaly_checks import (
    MAIN_FIELDS,
    REQUIRED_FIELDS,
    SearchAdState,
    compute_fill_rates,
    detect_anomaly,
    is_mass_retirement,
    is_price_jump,
)
from carprice.scraper.storage.item_cleaning import clean_ads
from carprice.scraper.storage.missing_ads import (
    delete_search_ads,
    find_ended_ads,
    retire_missing_ads,
    set_pending_confirmation,
)
from carprice.scraper.storage.search_repository import STATE_COLUMNS, SearchRepository
from carprice.scraper.storage.stored_ads import (
    assign_identifiers,
    contradicts_stored_car,
    is_stored_car,
    read_statuses,
    read_stored_ads,
    restore_names,
)

STATE_COLUMN_TYPES = (pa.int64(), pa.bool_(), pa.int64(), pa.int16(), pa.float64(), pa.bool_())
EMPTY_STATE = SearchAdState()

Observations = Sequence[AdObservation]
StatesByKey = dict[str, SearchAdState]


class SearchLoader:
    def __init__(self, repository: SearchRepository, known_models: Mapping[str, Collection[str]]) -> None:
        self._repository = repository
        self._search_id = repository.search_id
        self._states = repository.ad_states
        self._counts = CrawlResult(repository.search.label, first_crawl=repository.is_first_crawl)
        # Ads that lost a field or whose price jumped. They are loaded at the end, if the crawl has no anomaly.
        self._quarantined: dict[str, tuple[AdObservation, SearchAdState]] = {}
        self._reject_reason: str | None = None
        self._known_models = known_models
        self._unclaimed_keys = set(self._states)  # stored keys that no result item of this crawl has had yet
        self._previously_active_ad_ids = {self._states[key].ad_id for key in repository.active_keys}
        self._stored_ad_index: StoredAdIndex | None = None
        self._renamed_keys: dict[str, str] = {}  # new keys by old key

    def store_observations(self, observations: Observations) -> None:
        """Store the last of `observations` for each key, in one transaction."""
        if not observations:
            return
        latest_by_key = {observation.key: observation for observation in observations}
        with self._repository.engine.begin() as connection:
            self._store_batch(connection, list(latest_by_key.values()), may_quarantine=True)

    def _store_batch(self, connection: Connection, observations: Observations, *, may_quarantine: bool) -> None:
        for observation in observations:
            self._quarantined.pop(observation.key, None)
            self._unclaimed_keys.discard(observation.key)
        observations = self._reconcile_observations(connection, observations)
        changed = [observation for observation in observations if observation.is_changed]
        changed_ads = [observation for observation in changed if not is_link(observation.ad)]
        changed_links = [observation for observation in changed if is_link(observation.ad)]
        states = self._load_ads(connection, changed_ads, may_quarantine=may_quarantine)
        for link in changed_links:
            previous = self._get_state(link.key)
            fingerprint = None if previous.ad_id else link.fingerprint
            states[link.key] = SearchAdState(previous.ad_id, fingerprint=fingerprint, ended=previous.ended)
        loaded_keys = {key for key, state in states.items() if state.field_presence_mask}
        unloaded = [observation for observation in observations if observation.key not in loaded_keys]
        states |= self._update_unloaded_ads(connection, unloaded)
        keys = (observation.key for observation in observations)
        reappeared_keys = [key for key in keys if self._get_state(key).is_pending_confirmation]
        set_pending_confirmation(connection, self._search_id, reappeared_keys, is_pending=False)
        self._save_states(connection, states)

    def _get_state(self, key: str) -> SearchAdState:
        return self._states.get(key, EMPTY_STATE)

    def _clean_observations(self, observations: Observations) -> CleanedBatch:
        return clean_ads([observation.ad for observation in observations], self._repository.search, self._known_models)

    def _reconcile_observations(self, connection: Connection, observations: Observations) -> list[AdObservation]:
        """Return `observations` with a normalized status, and without detail pages that describe another car."""
        reconciled = {observation.key: observation for observation in observations}
        for index, status in read_statuses(observations).items():
            observation = observations[index]
            reconciled[observation.key] = replace(observation, ad=observation.ad | {"status": status})
        uncertain = [
            (observation, ad_id)
            for observation in reconciled.values()
            if (observation.was_redirected or (observation.lacks_detail_page and not is_link(observation.ad)))
            and (ad_id := self._get_state(observation.key).ad_id)
        ]
        if not uncertain:
            return list(reconciled.values())
        stored_ads = read_stored_ads(connection, [ad_id for _, ad_id in uncertain])
        cleaned = self._clean_observations([observation for observation, _ in uncertain])
        cars_by_line = {car["line"]: car for car in cleaned.cars.to_pylist()}
        for line, (observation, ad_id) in enumerate(uncertain, 1):
            car = cars_by_line.get(line)
            stored = stored_ads.get(ad_id)
            if stored and observation.lacks_detail_page:
                reconciled[observation.key] = replace(observation, ad=restore_names(observation.ad, car, stored))
            elif stored and (item := observation.result_item) and not (car and is_stored_car(car, stored)):
                reconciled[observation.key] = replace(observation, ad=item, is_changed=False, was_redirected=False)
        return list(reconciled.values())

    def _update_unloaded_ads(self, connection: Connection, observations: Observations) -> StatesByKey:
        """Update the stored ads of unchanged, rejected or quarantined items. Return the states of those that ended."""
        ended_states = {}
        ad_ids_by_status = defaultdict(list)
        listed_ad_ids = set()
        for observation in observations:
            previous = self._get_state(observation.key)
            if previous.ad_id and _has_ended(observation):
                ad_ids_by_status[observation.ad["status"]].append(previous.ad_id)
                if observation.is_changed or not previous.ended:
                    ended_states[observation.key] = previous._replace(
                        is_pending_confirmation=False, fingerprint=observation.fingerprint, ended=True
                    )
            elif previous.ad_id and not previous.ended:
                listed_ad_ids.add(previous.ad_id)
        if listed_ad_ids:
            mark_ads_seen(connection, listed_ad_ids - find_ended_ads(connection, listed_ad_ids), datetime.now(UTC))
        for status, ad_ids in ad_ids_by_status.items():
            retire_ads(connection, ad_ids, status)
        return ended_states

    def _load_ads(self, connection: Connection, observations: Observations, *, may_quarantine: bool) -> StatesByKey:
        """Clean and load `observations`, except anomalous ones if `may_quarantine`. Return the new states."""
        if not observations:
            return {}
        cleaned = self._clean_observations(observations)
        self._relink_stored_ads(connection, observations, cleaned.cars)
        self._link_stored_ads(connection, observations, cleaned.cars)
        masks_and_prices = _extract_masks_and_prices(cleaned.cars)
        accepted: dict[int, SearchAdState] = {}
        for line, observation in enumerate(observations, 1):
            previous = self._get_state(observation.key)
            mask, price = masks_and_prices.get(line, (0, None))
            if observation.lacks_detail_page and mask:
                mask |= previous.field_presence_mask
            state = SearchAdState(previous.ad_id, False, observation.fingerprint, mask, price, _has_ended(observation))
            is_anomalous = previous.field_presence_mask & ~mask or is_price_jump(previous, price)
            # Sites remove the price from a sold item. The ad then ends, and keeps its stored values.
            if is_anomalous and state.ended and not self._is_other_car(connection, cleaned, line, previous):
                continue
            if is_anomalous and may_quarantine and not state.ended:
                self._quarantined[observation.key] = observation, state
            else:
                accepted[line] = state
        ad_ids_by_line = self._load_lines(connection, cleaned, accepted.keys())
        return {
            observations[line - 1].key: SearchAdState(ad_ids_by_line.get(line, state.ad_id), *state[1:])
            for line, state in accepted.items()
        }

    def _relink_stored_ads(self, connection: Connection, observations: Observations, cars: pa.Table) -> None:
        """Give each stored ad the identifiers and the key that it has in a new page layout."""
        if not any(observation.may_have_new_key for observation in observations):
            return
        if self._stored_ad_index is None:
            keys_by_ad_id = {state.ad_id: key for key, state in self._states.items() if state.ad_id}
            self._stored_ad_index = StoredAdIndex(read_stored_ads(connection, keys_by_ad_id).values(), keys_by_ad_id)
        ad_ids_by_index = {}
        new_keys = {}
        for index, car in enumerate(cars.to_pylist()):
            observation = observations[car["line"] - 1]
            if not (observation.may_have_new_key and (match := self._stored_ad_index.claim_ad(car))):
                continue
            old_key, stored = match
            is_listed_separately = old_key != observation.key and old_key not in self._unclaimed_keys
            if is_listed_separately and self._get_state(observation.key).ad_id is None:
                continue
            if any(car[name] != stored[name] for name in ("source_id", "url")):
                ad_ids_by_index[index] = stored["ad_id"]
            if observation.key not in self._states:
                new_keys[old_key] = observation.key
        if ad_ids_by_index:
            ad_ids = list(ad_ids_by_index.values())
            assign_identifiers(connection, ad_ids, cars.take(list(ad_ids_by_index)), overwrite=True)
        self._rename_keys(connection, new_keys)

    def _rename_keys(self, connection: Connection, new_keys: Mapping[str, str]) -> None:
        delete_search_ads(connection, self._search_id, new_keys)
        states = {
            new_key: self._states.pop(old_key)._replace(fingerprint=None) for old_key, new_key in new_keys.items()
        }
        self._save_states(connection, states)
        self._unclaimed_keys -= new_keys.keys()
        self._renamed_keys |= new_keys

    def _link_stored_ads(self, connection: Connection, observations: Observations, cars: pa.Table) -> None:
        """Link each result item that has gained an ID or a URL to the ad that the search stored without it."""
        if not self._unclaimed_keys:
            return
        ad_ids_by_index = {}
        for index, line in enumerate(cars["line"].to_pylist()):
            observation = observations[line - 1]
            if observation.key in self._states:
                continue
            fallback_keys = get_fallback_keys(observation.result_item or observation.ad)
            key = next((key for key in fallback_keys if key in self._unclaimed_keys), None)
            if key and (ad_id := self._states[key].ad_id):
                self._unclaimed_keys.remove(key)
                ad_ids_by_index[index] = ad_id
        if ad_ids_by_index:
            assign_identifiers(connection, list(ad_ids_by_index.values()), cars.take(list(ad_ids_by_index)))

    def _is_other_car(self, connection: Connection, cleaned: CleanedBatch, line: int, previous: SearchAdState) -> bool:
        cars = cleaned.cars.filter(pc.equal(cleaned.cars["line"], line)).to_pylist()
        stored_ads = read_stored_ads(connection, [previous.ad_id] if previous.ad_id else [])
        return any(contradicts_stored_car(car, stored) for car in cars for stored in stored_ads.values())

    def _load_lines(self, connection: Connection, cleaned: CleanedBatch, lines: Set[int]) -> dict[int, int]:
        """Load the rows and rejects of `cleaned` at `lines`, and return the ad IDs by line."""
        cars = cleaned.cars.filter(pa.array([line in lines for line in cleaned.cars["line"].to_pylist()], pa.bool_()))
        rejects = [reject for reject in cleaned.rejects if reject.line in lines]
        counts = load_batches(
            connection, self._repository.run.id, [CleanedBatch(cars, rejects)], crawled=True, with_ad_ids=True
        )
        self._counts.new += counts.new
        self._counts.updated += counts.updated
        self._counts.rejected += counts.rejected
        if rejects:
            self._reject_reason = rejects[0].reason
        return counts.ad_ids

    def _save_states(self, connection: Connection, states: StatesByKey) -> None:
        if not states:
            return
        # An ad whose key now belongs to another ad moves to a key that no item has, so a complete crawl retires it.
        for key, state in list(states.items()):
            previous = self._get_state(key)
            if previous.ad_id not in (None, state.ad_id):
                orphan_key = f"{key}{SUFFIX_SEPARATOR}{previous.ad_id}"
                states[orphan_key] = previous._replace(is_pending_confirmation=False, fingerprint=None)
        delete_search_ads(connection, self._search_id, states.keys() & self._states.keys())
        arrays = map(pa.array, zip(*states.values(), strict=True), STATE_COLUMN_TYPES)
        columns = {
            "search_id": [self._search_id] * len(states),
            "key": list(states),
            **dict(zip(STATE_COLUMNS, arrays, strict=True)),
        }
        copy_rows(connection, "search_ads", pa.table(columns))
        self._states |= states

    def finalize_crawl(self, result: CrawlResult, search_results: SearchResults) -> CrawlResult:
        """Retire the missing ads if that is safe, finish the run, and return `result` with its counts and status."""
        with self._repository.finish_run(result) as connection:
            updates = self._apply_results(connection, result, search_results)
            self._repository.update_search(connection, self._get_layout_updates(result, search_results) | updates)
            result.retired += len(self._previously_active_ad_ids & self._get_ad_ids(search_results.keys, ended=True))
            for name in ("first_crawl", "new", "updated", "rejected"):
                setattr(result, name, getattr(self._counts, name))
        return result

    def _get_layout_updates(self, result: CrawlResult, search_results: SearchResults) -> dict[str, Any]:
        """Return the updates for `searches` that follow from the page layouts of this crawl."""
        updates: dict[str, Any] = {}
        is_finished = result.status in ("ok", "incomplete") and not search_results.has_suspect_page
        # Otherwise the stored layouts are kept, so that the next crawl detects a change again and relinks the rest.
        if is_finished or not (self._repository.layouts or search_results.is_relearned):
            updates["layouts"] = search_results.layouts or None
        if self._renamed_keys and self._repository.result_pages:
            updates["result_pages"] = {
                url: page._replace(keys=[self._renamed_keys.get(key, key) for key in page.keys])
                for url, page in self._repository.result_pages.items()
            }
        return updates

    def _apply_results(
        self, connection: Connection, result: CrawlResult, search_results: SearchResults
    ) -> dict[str, Any]:
        """Load the quarantined ads and retire the missing ones, barring an anomaly. Return updates for `searches`."""
        listed_keys = search_results.keys
        previous_rates = self._repository.previous_fill_rates
        if search_results.is_relearned:
            previous_rates = {name: rate for name, rate in previous_rates.items() if name in REQUIRED_FIELDS}
        quarantined_states = {key: state for key, (_, state) in self._quarantined.items()}
        states = self._states | quarantined_states
        active_keys = listed_keys - {key for key, state in states.items() if state.ended}
        masks = [states[key].field_presence_mask for key in active_keys if key in states]
        fill_rates = compute_fill_rates(masks)
        jump_count = sum(is_price_jump(self._states[key], state.price) for key, state in quarantined_states.items())
        if anomaly := detect_anomaly(previous_rates, fill_rates, len(masks), jump_count):
            self._replace_pending_keys(connection, set())
            return self._require_confirmation(result, f"{anomaly}, so the site's layout may have changed")
        quarantined = [observation for observation, _ in self._quarantined.values()]
        self._store_batch(connection, quarantined, may_quarantine=False)
        if result.status in ("failed", "interrupted"):
            return {}
        if active_keys and not any(self._get_state(key).ad_id for key in listed_keys):
            result.fail(f"none of its ads could be stored: {self._reject_reason or 'their pages show no car'}.")
            return {}
        result.ads = len(self._get_ad_ids(listed_keys, ended=False))  # excludes rejects and a sitemap's other pages
        metrics = {"ad_count": result.ads, "fill_rates": fill_rates if active_keys else previous_rates}
        if result.status == "incomplete":
            return metrics | self._apply_incomplete_results(connection, result, search_results)
        missing_keys = self._states.keys() - listed_keys
        # Counted by ad, not by key, because a key changes with its item's URL.
        listed_ad_ids = {self._states[key].ad_id for key in listed_keys & self._states.keys()}
        missing_count = len(self._previously_active_ad_ids - listed_ad_ids)
        active_count = len(self._previously_active_ad_ids)
        if is_mass_retirement(missing_count, active_count):
            self._replace_pending_keys(connection, missing_keys)
            anomaly = f"{missing_count:,} of its {active_count:,} ads are missing, which is over half"
            return self._require_confirmation(result, anomaly)
        result.retired = retire_missing_ads(connection, self._search_id, missing_keys)
        return metrics | {"completed_at": func.now(), "held_run_id": None, "result_pages": search_results.pages or None}

    def _apply_incomplete_results(
        self, connection: Connection, result: CrawlResult, search_results: SearchResults
    ) -> dict[str, Any]:
        if not search_results.has_suspect_page:
            return {} if self._repository.result_pages else {"result_pages": search_results.pages or None}
        run_id = self._repository.run.id
        self._replace_pending_keys(connection, self._states.keys() - search_results.keys)
        result.reason = f"{result.reason} If the site is right, run: carprice accept {run_id}"
        return {"held_run_id": run_id}

    def _get_ad_ids(self, keys: Set[str], *, ended: bool) -> set[int]:
        return {state.ad_id for state in map(self._get_state, keys) if state.ad_id and state.ended == ended}

    def _replace_pending_keys(self, connection: Connection, keys: Set[str]) -> None:
        """Make `keys` the only ones that `carprice accept` retires."""
        previous_keys = [key for key, state in self._states.items() if state.is_pending_confirmation]
        set_pending_confirmation(connection, self._search_id, previous_keys, is_pending=False)
        set_pending_confirmation(connection, self._search_id, keys, is_pending=True)

    def _require_confirmation(self, result: CrawlResult, anomaly: str) -> dict[str, Any]:
        run_id = self._repository.run.id
        result.fail(f"{anomaly}. No ad was retired. If the site is right, run: carprice accept {run_id}")
        return {"held_run_id": run_id}


def _has_ended(observation: AdObservation) -> bool:
    return observation.ad.get("status") in ENDED_STATUSES


def _extract_masks_and_prices(cars: pa.Table) -> dict[int, tuple[int, float | None]]:
    """Return the field presence mask and the price of each row of `cars`, by line."""
    masks = np.sum([cars[name].is_valid().to_numpy() * 2**bit for bit, name in enumerate(MAIN_FIELDS)], axis=0)
    masks_and_prices = zip(masks.tolist(), cars["price"].to_pylist(), strict=True)
    return dict(zip(cars["line"].to_pylist(), masks_and_prices, strict=True))
