import pytest

from carprice.scraper.crawl.robots_rules import RobotsRules

ROBOTS_TXT = """
User-agent: otherbot
Disallow: /cars/used/golf

User-agent: *
disallow : /cars  # the search
Disallow: /cars/*?price=
Allow: /cars/new
"""


@pytest.mark.parametrize(
    ("path", "expected_pattern"), [("/cars/used/golf", "/cars"), ("/cars/used?price=9000", "/cars/*?price=")]
)
def test_the_most_specific_rule_for_this_crawler_is_named(path, expected_pattern):
    description = RobotsRules(ROBOTS_TXT, "carprice").describe_rule(f"https://cars.example{path}")
    assert description == f'disallowed by robots.txt (rule "Disallow: {expected_pattern}")'
