"""Saves and restores unfinished searches in the spider state, which Scrapy persists under JOBDIR."""

import time
from typing import Any

from carprice.scraper.crawl.search_state import SearchCrawl

# In an older checkpoint the ads have shifted too far between pages, so the search restarts.
MAX_CHECKPOINT_AGE_SECONDS = 12 * 3600
# Change the suffix with the attributes of SearchCrawl, so that an incompatible checkpoint is not resumed.
STATE_KEY = "unfinished_v4"


def restore_checkpoint(crawls: dict[str, SearchCrawl], state: dict[str, Any]) -> None:
    """Replace each of `crawls` with its checkpoint in `state`, if that is recent and of an identical search."""
    for url, saved_crawl in state.get(STATE_KEY, {}).items():
        crawl = crawls.get(url)
        if crawl is None or crawl.search != saved_crawl.search or crawl.paginator.failure_reason:
            continue
        if time.time() - saved_crawl.start_time < MAX_CHECKPOINT_AGE_SECONDS:
            saved_crawl.paginator.previous_state = crawl.paginator.previous_state
            crawls[url] = saved_crawl


def save_checkpoint(crawls: dict[str, SearchCrawl], state: dict[str, Any]) -> None:
    """Write the unfinished `crawls` to `state`."""
    state[STATE_KEY] = {url: crawl for url, crawl in crawls.items() if not crawl.is_finished}
