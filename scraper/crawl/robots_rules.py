"""A site's robots.txt, queried before a request is planned."""

import re

from protego import Protego

RULE_PATTERN = re.compile(r"\s*(allow|disallow)\s*:\s*([^#\s]*)", re.IGNORECASE)
SAVED_PAGES_ADVICE = "Save the pages from a browser, and import them with: carprice import *.html"
MAX_QUOTED_CHARACTERS = 200


class RobotsRules:
    """The rules of the robots.txt `text` for `user_agent`. By default every URL is allowed."""

    def __init__(self, text: str = "", user_agent: str = "*") -> None:
        self._text = text
        self._user_agent = user_agent
        self._parser = Protego.parse(text)

    def is_allowed(self, url: str) -> bool:
        return self._parser.can_fetch(url, self._user_agent)

    def describe_rule(self, url: str) -> str:
        """Return a phrase that names the rule which disallows `url`."""
        pattern = self._find_pattern(url)
        rule = f' (rule "Disallow: {pattern[:MAX_QUOTED_CHARACTERS]}")' if pattern else ""
        return f"disallowed by robots.txt{rule}"

    def _find_pattern(self, url: str) -> str | None:
        """Return the longest pattern that disallows `url` on its own. The parser does not report which one matched."""
        lines = self._text.splitlines()
        rules = list(map(RULE_PATTERN.match, lines))
        patterns = {rule[2] for rule in rules if rule and rule[1].lower() == "disallow"}
        for pattern in sorted(patterns, key=lambda pattern: (-len(pattern), pattern)):
            if RobotsRules(f"User-agent: *\nDisallow: {pattern}").is_allowed(url):
                continue
            # The pattern may be in another crawler's group. Empty rules preserve the groups' boundaries.
            isolated = (
                "Disallow:" if rule and rule[2] != pattern else line for line, rule in zip(lines, rules, strict=True)
            )
            if not RobotsRules("\n".join(isolated), self._user_agent).is_allowed(url):
                return pattern
        return None
