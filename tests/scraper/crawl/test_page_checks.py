import pytest

from carprice.scraper.crawl.page_checks import detect_defects
from carprice.scraper.items import PageDefect
from carprice.scraper.parsing.document import Document
from tests.support.mock_pages import render_html


@pytest.mark.parametrize(
    ("heading", "is_error"),
    [("Page not found", True), ("Wartungsarbeiten", True), ("BŁĄD 500", True), ("Fehlerfreie Gebrauchtwagen", False)],
)
def test_error_headings_are_detected(heading, is_error):
    url = "https://cars.example/search"
    defects = detect_defects(Document(render_html(f"<h1>{heading}</h1>"), url), url)
    assert defects == ({PageDefect.ERROR_HEADING} if is_error else set())
