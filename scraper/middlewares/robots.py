"""Scrapy's robots.txt middleware, extended to name the rule that disallows a request."""

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.robotstxt import RobotParser, decode_robotstxt

from carprice.scraper.crawl.robots_rules import RobotsRules

RULES_META_KEY = "robots_rules"


class RobotsDisallowedError(IgnoreRequest):
    """robots.txt disallows the request's URL."""

    def __init__(self, url: str, rules: RobotsRules) -> None:
        super().__init__()
        self.url = url
        self.rules = rules

    def __str__(self) -> str:
        # Computed on demand: finding the rule is slow, and a site may disallow each of its detail pages.
        return f"the URL is {self.rules.describe_rule(self.url)}"


class TypedRobotsTxtMiddleware(RobotsTxtMiddleware):
    """Raises `RobotsDisallowedError`, and adds the site's `RobotsRules` to the meta of each allowed request."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._rules: dict[RobotParser, RobotsRules] = {}
        crawler.signals.connect(self._on_robots_parsed, signals.robots_parsed)

    def _on_robots_parsed(self, robotparser: RobotParser, response: Response) -> None:
        user_agent = self._robotstxt_useragent or self._default_useragent
        self._rules[robotparser] = RobotsRules(decode_robotstxt(response.body), user_agent)

    def process_request_2(self, rp: RobotParser | None, request: Request) -> None:
        if rp is None:
            return
        rules = self._rules[rp]
        request.meta[RULES_META_KEY] = rules
        try:
            super().process_request_2(rp, request)
        except IgnoreRequest:
            raise RobotsDisallowedError(request.url, rules) from None
