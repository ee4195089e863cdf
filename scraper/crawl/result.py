"""The result of crawling one search."""

from dataclasses import dataclass

from carprice.core.escaping import replace_control_characters


@dataclass
class CrawlResult:
    """The status and counts of one search's crawl. The integer fields' names are the keys of `runs.details`."""

    search: str
    status: str = "ok"  # as in `runs`: ok, incomplete, failed or interrupted
    reason: str | None = None  # for any status but ok
    advice: str | None = None  # sentences that follow the counts
    run_id: int | None = None
    first_crawl: bool = False  # every ad is new to this search
    pages: int = 0
    ads: int = 0
    new: int = 0
    updated: int = 0
    rejected: int = 0
    retired: int = 0
    unread: int = 0  # ads that the site counts but did not show
    failed_ad_pages: int = 0

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    def fail(self, reason: str) -> None:
        self.status = "failed"
        self.reason = reason

    @property
    def message(self) -> str:
        noun = "ad" if self.ads == 1 else "ads"
        counts = f"{self.ads:,} {noun}, {self.new:,} new, {self.updated:,} changed, {self.retired:,} gone"
        if self.rejected:
            counts += f", {self.rejected:,} rejected"
        if self.failed_ad_pages:
            counts += f", {self.failed_ad_pages:,} without their detail page"
        if self.status == "ok":
            message = f"{counts}."
        else:
            message = f"{self.status}: {self.reason}" + (f" ({counts})" if self.ads else "")
        return f"{message} {self.advice}" if self.advice else message

    def format_summary(self) -> str:
        """Return one line for the terminal. It may quote a site, so control characters are replaced."""
        return replace_control_characters(f"{self.search}: {self.message}")
