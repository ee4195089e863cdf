"""The politeness policy and the download limits, against mock sites on loopback."""

import gzip
import ipaddress
import ssl
import time
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from itertools import pairwise
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from carprice.scraper.middlewares.politeness import MAX_CONSECUTIVE_FAILURES, parse_retry_after
from tests.support import mock_pages as pages
from tests.support.mock_pages import generate_cars
from tests.support.mock_site import MockResponse

TCP_LISTEN_STATE = "0A"


def create_self_signed_context(directory):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    key_bytes = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (directory / "site.pem").write_bytes(key_bytes + certificate.public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "site.pem")
    return context


def override_page_once(site, page, response):
    def get_response(request):
        request_count = sum(earlier.page == page for earlier in site.requests)
        return response if request.page == page and request_count == 1 else None

    site.override_response = get_response


@pytest.fixture(scope="module")
def completed_crawl(new_site, crawl_sites, tmp_path_factory):
    overrides = {
        "robots_http_500": ("/robots.txt", MockResponse("", 500)),
        "disallowed": ("/robots.txt", MockResponse("User-agent: carprice\nDisallow: /cars")),
        "filter_disallowed": ("/robots.txt", MockResponse("User-agent: *\nDisallow: /*price")),
        "crawl_delay": ("/robots.txt", MockResponse("User-agent: *\nCrawl-delay: 0.5")),
        "retry_after_exceeds_limit": ("/cars", MockResponse("", 429, {"Retry-After": "86400"})),
        "http_403": ("/cars", MockResponse(pages.CHALLENGE, 403)),
        "oversized": ("/cars", MockResponse("x" * 2_000_000)),
        "oversized_gzip": (
            "/cars",
            MockResponse(gzip.compress(b"x" * 2_000_000), headers={"Content-Encoding": "gzip"}),
        ),
    }
    sites = {name: new_site(generate_cars(45)) for name in [*overrides, "retry_after"]}
    for name, (path, response) in overrides.items():
        sites[name].override_response = lambda request, path=path, response=response: request.path == path and response
    sites["filter_disallowed"].page_cap = 2
    override_page_once(sites["retry_after"], 2, MockResponse("", 429, {"Retry-After": "1"}))
    sites["details_blocked"] = new_site(generate_cars(60), pages.render_sparse_results)
    sites["details_blocked"].override_response = lambda request: (
        request.path.startswith("/ad/") and MockResponse(pages.CHALLENGE)
    )
    sites["details_disallowed"] = new_site(generate_cars(5), pages.render_sparse_results)
    sites["details_disallowed"].robots = "User-agent: *\nDisallow: /ad/"
    tls_context = create_self_signed_context(tmp_path_factory.mktemp("tls"))
    sites["invalid_certificate"] = new_site(generate_cars(2), tls=tls_context)
    return crawl_sites(sites, DOWNLOAD_MAXSIZE=1_000_000)


def get_request_intervals(site):
    return [later.timestamp - earlier.timestamp for earlier, later in pairwise(site.requests)]


def get_tcp_socket_states(pid):
    """Return the state of each TCP socket that the process `pid` has open, as /proc encodes it."""
    process_directory = Path(f"/proc/{pid}")
    open_files = {path.resolve().name for path in (process_directory / "fd").iterdir()}
    lines = [line for table in (process_directory / "net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return [fields[3] for fields in map(str.split, lines) if f"socket:[{fields[9]}]" in open_files]


@pytest.mark.parametrize(
    ("scenario", "expected_reason"),
    [
        ("disallowed", 'disallowed by robots.txt (rule "Disallow: /cars")'),
        ("robots_http_500", "robots.txt"),
        ("retry_after_exceeds_limit", "86,400 seconds"),
        ("http_403", "blocks the crawler"),
        ("oversized", "larger than"),
        ("oversized_gzip", "DOWNLOAD_MAXSIZE"),
        ("invalid_certificate", "certificate is not valid"),
    ],
)
def test_failed_search_reports_its_reason(completed_crawl, scenario, expected_reason):
    result = completed_crawl.results[scenario]
    assert result.failed
    assert expected_reason in result.reason


@pytest.mark.parametrize(
    ("scenario", "expected_paths"),
    [
        ("disallowed", ["/robots.txt"]),
        ("robots_http_500", ["/robots.txt"] * 4),  # the first request and RETRY_TIMES retries
        ("http_403", ["/robots.txt", "/cars"]),
        ("retry_after_exceeds_limit", ["/robots.txt", "/cars"]),
        ("invalid_certificate", []),
    ],
)
def test_crawl_sends_no_request_after_rejection(completed_crawl, scenario, expected_paths):
    assert [request.path for request in completed_crawl.sites[scenario].requests] == expected_paths


def test_consecutive_failures_stop_detail_requests_only(completed_crawl):
    assert len(completed_crawl.sites["details_blocked"].get_fetched_ad_ids()) == MAX_CONSECUTIVE_FAILURES
    assert completed_crawl.results["details_blocked"].new == 60


def test_search_with_a_disallowed_price_filter_is_crawled_up_to_the_cap(completed_crawl):
    result = completed_crawl.results["filter_disallowed"]
    assert (result.status, result.ads, result.unread) == ("incomplete", 40, 5)
    assert "Disallow: /*price" in result.reason
    assert "carprice import" in result.message
    assert [request.page for request in completed_crawl.sites["filter_disallowed"].requests] == [None, 1, 2]


def test_disallowed_detail_pages_are_reported_with_their_rule(completed_crawl):
    result = completed_crawl.results["details_disallowed"]
    assert (result.status, result.failed_ad_pages) == ("ok", 5)
    assert "Disallow: /ad/" in result.message
    assert completed_crawl.sites["details_disallowed"].get_fetched_ad_ids() == []


@pytest.mark.parametrize("date_format", ["%a %b %e %H:%M:%S %Y", "%a, %d %b %Y %H:%M:%S GMT"])
def test_retry_after_date_is_gmt_in_any_time_zone(monkeypatch, date_format):
    header = (datetime.now(UTC) + timedelta(minutes=10)).strftime(date_format)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        seconds = parse_retry_after(header)
    time.tzset()
    assert seconds == pytest.approx(600, abs=60)


def test_crawl_obeys_retry_after_and_crawl_delay(completed_crawl):
    assert completed_crawl.results["retry_after"].ads == completed_crawl.results["crawl_delay"].ads == 45
    assert get_request_intervals(completed_crawl.sites["retry_after"])[2] >= 1
    assert min(get_request_intervals(completed_crawl.sites["crawl_delay"])) >= 0.5


def test_user_agent_names_carprice(completed_crawl):
    user_agents = {request.headers["User-Agent"] for request in completed_crawl.sites["retry_after"].requests}
    assert {user_agent.partition("/")[0] for user_agent in user_agents} == {"carprice"}


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="requires Linux's /proc")
def test_default_crawl_opens_no_port_and_sends_one_request_a_second(carprice, new_site):
    site = new_site(generate_cars(3), pages.render_sparse_results)
    socket_states = []

    def inspect_crawl(request):
        if request.page:
            socket_states.extend(get_tcp_socket_states(process.pid))
        elif len(site.get_fetched_ad_ids()) == 1:
            time.sleep(1.6)  # longer than the download delay, so a concurrent request would arrive meanwhile

    site.override_response = inspect_crawl
    with carprice.start("crawl", f"{site.base_url}/cars", "-a", "market=DE") as process:
        _, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert socket_states  # its connection to the mock site
    assert TCP_LISTEN_STATE not in socket_states
    first_interval, second_interval = get_request_intervals(site)[-2:]
    assert first_interval >= 1.6
    # A late request shortens the interval after it, so this allows for scheduling delays.
    assert second_interval >= 0.5


def test_retry_after_may_be_a_date():
    assert 3000 < parse_retry_after(formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert parse_retry_after("soon") is None
