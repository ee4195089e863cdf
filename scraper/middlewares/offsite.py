"""Restricts every request, redirects included, to the site of its search's start URL."""

import asyncio
import socket
from ipaddress import ip_address
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.resolver import dnscache
from scrapy.utils.httpobj import urlparse_cached

from carprice.scraper.crawl.search_urls import is_same_site

ALLOWED_HOSTS_META_KEY = "allowed_hosts"  # the `render_hosts` of a search, for its pages' scripts and data


class OffsiteError(IgnoreRequest):
    def __init__(self, url: str) -> None:
        super().__init__(f"it leads off the site, to {url[:200]}; if that is right, crawl that URL")
        self.url = url


class SameSiteMiddleware:
    async def process_request(self, request: Request) -> None:
        # Scrapy's own request for robots.txt belongs to no search.
        start_url = request.meta.get("search_url") or request.meta.get("redirect_urls", [request.url])[0]
        host_urls = [f"{urlsplit(start_url).scheme}://{host}" for host in request.meta.get(ALLOWED_HOSTS_META_KEY, ())]
        if not any(is_same_site(request.url, url) for url in (start_url, *host_urls)):
            raise OffsiteError(request.url)
        hostname = urlparse_cached(request).hostname or ""
        if hostname != urlsplit(start_url).hostname and not await _has_public_address(hostname):
            raise IgnoreRequest(f"it leads to {hostname}, which has a private address")


async def _has_public_address(hostname: str) -> bool:
    # Scrapy connects to the cached address, which prevents DNS rebinding after this check.
    if hostname not in dnscache:
        dnscache[hostname] = await asyncio.to_thread(socket.gethostbyname, hostname)
    return ip_address(dnscache[hostname]).is_global
