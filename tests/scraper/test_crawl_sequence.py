"""A week of crawls of a site with a parser, and of two sites without one that are redesigned in mid-week."""

from tests.support import mock_pages as pages
from tests.support.mock_week import PRICE_FILTER, WeekScenario, run_week


def test_database_matches_the_sites_after_each_crawl(new_site, settings, query):
    parsed_site = new_site(page_cap=3)
    state_site = new_site(results=pages.render_state_results, page_cap=3)
    card_site = new_site(results=pages.render_card_results, page_cap=3)
    scenarios = [
        WeekScenario(parsed_site, parsed_site.search()),
        WeekScenario(
            state_site, state_site.search(market="AT", price_filter=PRICE_FILTER), pages.render_redesigned_card_results
        ),
        WeekScenario(
            card_site, card_site.search(market="NL", price_filter=PRICE_FILTER), pages.render_redesigned_state_results
        ),
    ]
    run_week(scenarios, settings, query)
