"""Scrapy's settings. Any of them can be changed for one crawl with `-s NAME=VALUE`."""

import os
from importlib.metadata import version

BOT_NAME = "carprice"
SPIDER_MODULES = ["carprice.scraper.spiders"]
COMMANDS_MODULE = "carprice.scraper.commands"
ITEM_PIPELINES = {"carprice.scraper.pipelines.DatabasePipeline": 300}
SPIDER_MIDDLEWARES = {
    "carprice.scraper.middlewares.feed_cleaning.FeedCleaningMiddleware": 100,
    "scrapy.spidermiddlewares.metacopy.MetaCopyDetectionMiddleware": None,
    "carprice.scraper.middlewares.direct_storage.DirectStorageMiddleware": 2000,
}
DOWNLOADER_MIDDLEWARES = {
    "scrapy.downloadermiddlewares.offsite.OffsiteMiddleware": None,
    "carprice.scraper.rendering.middleware.RenderingMiddleware": 30,
    "carprice.scraper.middlewares.offsite.SameSiteMiddleware": 40,
    "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware": None,
    "carprice.scraper.middlewares.robots.TypedRobotsTxtMiddleware": 100,
    "carprice.scraper.middlewares.politeness.PolitenessMiddleware": 950,
}
FEED_EXPORTERS = {"csv": "carprice.scraper.exporters.TextCsvExporter"}
FEED_EXPORT_ENCODING = "utf-8"
FEED_MODE = "append"  # the meaning of -o; -O overwrites

# Each search tracks its own position, and a verification pass repeats its URLs.
SCHEDULER = "carprice.scraper.scheduler.MemoryScheduler"
DUPEFILTER_CLASS = "scrapy.dupefilters.BaseDupeFilter"

# Politeness
USER_AGENT = f"carprice/{version('carprice')} (a used-car price store; obeys robots.txt)"
ROBOTSTXT_OBEY = True
ROBOTSTXT_USER_AGENT = BOT_NAME
CONCURRENT_REQUESTS = 32
CONCURRENT_REQUESTS_PER_DOMAIN = 1
DOWNLOAD_DELAY = 1.0
DOWNLOAD_DELAY_JITTER = 0
RETRY_TIMES = 3
RETRY_PRIORITY_ADJUST = 0
MAX_HOST_DELAY_SECONDS = 900  # a host that requests a longer delay is skipped until the next crawl
# Omits Scrapy's Accept-Language: en, to which sites respond with a redirect and another number format.
DEFAULT_REQUEST_HEADERS = {"Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}

# Safety
# On its first cookie, Scrapy would download the Public Suffix List from a third party. This selects the bundled copy.
os.environ.setdefault("TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS", "")
TELNETCONSOLE_ENABLED = False
REMOTE_CONTROL_ENABLED = False
DOWNLOAD_VERIFY_CERTIFICATES = True
DOWNLOAD_HANDLERS = {"data": None, "file": None, "ftp": None, "s3": None}
DOWNLOAD_MAXSIZE = 50 << 20  # the size limit of the sitemap protocol; the largest result pages have 2 MB
DOWNLOAD_TIMEOUT = 60
METAREFRESH_ENABLED = False
REDIRECT_MAX_TIMES = 5
URLLENGTH_LIMIT = 0  # Scrapy would silently drop a long search URL

# Speed
ASYNCIO_EVENT_LOOP = "uvloop.Loop"
DOWNLOADER_STATS = False  # it serializes the headers of every request and response
WARN_ON_GENERATOR_RETURN_VALUE = False  # it parses the source code of the callbacks
LOG_FORMATTER = "carprice.scraper.log_formatter.LevelAwareLogFormatter"

# Searches with render = true
CHROMIUM_EXECUTABLE = os.environ.get("CARPRICE_CHROMIUM")  # None: the first on PATH
RENDER_TIMEOUT = 180  # seconds per page; the first one loads its scripts at one per DOWNLOAD_DELAY
RENDER_IDLE_TIMEOUT = 5  # seconds without a response or a change of its ads, after which a page is read as it is

# Each failure is reported once, in the result of its search.
LOG_LEVEL = "WARNING"
LOG_LEVELS = {
    "scrapy.downloadermiddlewares.retry": "CRITICAL",
    "scrapy.downloadermiddlewares.robotstxt": "CRITICAL",
}
