"""The output of `carprice crawl --dry-run`."""

from carprice.reports.table_writers import Rows
from carprice.scraper.items import is_link
from carprice.scraper.preview import PagePreview
from carprice.scraper.storage.item_cleaning import clean_ads

COLUMN_NAMES = (
    *("source_id", "make", "model", "trim", "year", "odometer_km", "price", "currency", "status"),
    *("fuel", "transmission", "power_kw", "url", "rejected"),
)


def build_preview_rows(preview: PagePreview) -> tuple[list[str], Rows]:
    """Return the ads of `preview` as they would be stored, without the columns that none has."""
    ads = [ad for ad in preview.page.ads if not is_link(ad)]
    rows = [ad for ad in preview.page.ads if is_link(ad)]
    if ads:
        cleaned = clean_ads(ads, preview.search, known_models={})
        rows += cleaned.cars.to_pylist()
        rows += [{"url": ads[reject.line - 1].get("url", ""), "rejected": reject.reason} for reject in cleaned.rejects]
    names = [name for name in COLUMN_NAMES if any(row.get(name) is not None for row in rows)]
    return names, [[row.get(name) for name in names] for row in rows]


def format_preview_summary(preview: PagePreview) -> list[str]:
    """Return the lines that name the extractor, the counts and the next page."""
    page = preview.page
    name, *layout_lines = preview.extractor
    total = "" if page.total is None else f" of {page.total:,}"
    lines = [f"Extractor: {name}", *(f"  {line}" for line in layout_lines), f"Ads: {len(page.ads):,}{total}"]
    if preview.detail_page_count:
        lines.append(f"A crawl would complete {preview.detail_page_count:,} of them from their detail pages.")
    lines.append(f"Next page: {preview.next_url or 'none'}")
    if preview.stop_reason:
        lines.append(f"A crawl would be incomplete: {preview.stop_reason}.")
    return [*lines, "Nothing was stored."]
