"""Cookies are handled without a request to a third party."""

import subprocess
import sys


def test_public_suffix_list_is_not_downloaded():
    program = (
        "import carprice.scraper.spiders.listings, carprice.scraper.settings;"
        "from scrapy.downloadermiddlewares.cookies import _split_domain;"
        "assert not _split_domain.suffix_list_urls"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
