from carprice.config.searches import Search
from carprice.db.run_log import ORPHANED_RUN_CONDITION_SQL
from carprice.scraper.crawl.result import CrawlResult
from carprice.scraper.items import SearchResults
from carprice.scraper.storage.crawl_writer import CrawlWriter

LOCK_HOLDERS = """SELECT DISTINCT pid FROM pg_locks
    WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


def test_searches_share_one_connection_whose_loss_marks_their_runs_as_dead(settings, query):
    searches = [Search(f"https://cars.example/{index}") for index in range(30)]
    writer = CrawlWriter()
    previous_states, failures = writer.open_searches(settings, searches)
    assert (len(previous_states), failures) == (30, {})
    assert query("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")[0]["count"] < 10

    assert (
        writer.finalize_search(searches[0].url, CrawlResult("first"), SearchResults(set(), {}, False, {}, False)).status
        == "ok"
    )
    assert query(f"SELECT run_id FROM runs WHERE {ORPHANED_RUN_CONDITION_SQL}") == []

    [lock_holder] = query(LOCK_HOLDERS)
    query(f"SELECT pg_terminate_backend({lock_holder['pid']}, 5000)")
    assert len(query(f"SELECT run_id FROM runs WHERE {ORPHANED_RUN_CONDITION_SQL}")) == 29
    for search in searches[1:]:
        writer.finalize_search(search.url, CrawlResult(search.url), SearchResults(set(), {}, False, {}, False))
