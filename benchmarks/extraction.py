"""Measures the generic extractor's CPU time on synthetic pages, or on saved pages, with and without a layout.

python -m benchmarks.extraction [PAGE ...]
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

from carprice.scraper.extraction import PageLayout, extract_page
from carprice.scraper.parsing.document import Document

URL = "https://cars.example/search?page=1"
NAMES = ("Volkswagen Golf", "Toyota Corolla", "Ford Focus", "Skoda Octavia", "Renault Clio", "Volvo XC60")
REPETITION_COUNT = 5
MEGABYTE = 1_000_000


def build_record(index: int) -> dict[str, object]:
    return {
        "id": 5_000_000 + index,
        "url": f"/ad/{5_000_000 + index}",
        "title": f"{NAMES[index % len(NAMES)]} 1.{index % 9} Comfort",
        "price": {"amount": 6000 + 37 * index, "currency": "EUR"},
        "attributes": [
            {"key": "mileage", "value": f"{20_000 + 311 * index} km"},
            {"key": "year", "value": str(2010 + index % 14)},
            {"key": "fuel", "value": "Diesel"},
        ],
        "images": [{"url": f"https://images.example/{index}/{number}.jpg", "width": 800} for number in range(10)],
        "seller": {"id": index % 7, "city": "Kassel"},
    }


def build_card(index: int) -> str:
    return (
        f'<li class="css-1x8k"><a href="/ad/{5_000_000 + index}"><img src="/{index}.jpg" alt="">'
        f"<h2>{NAMES[index % len(NAMES)]} 1.{index % 9} Comfort</h2></a>"
        f'<ul class="css-p0w1"><li>{2010 + index % 14}</li><li>{20_000 + 311 * index:,} km</li><li>Diesel</li></ul>'
        f'<p class="css-9fj2">€{6000 + 37 * index:,}</p></li>'
    )


def build_page(representation: str, ad_count: int, size: int) -> str:
    """Return a page with `ad_count` ads, padded to `size` with equal parts of other state, markup, styles and code."""
    part_size = size // 4
    facets = [{"id": number, "label": f"Option {number}", "count": number} for number in range(part_size // 52)]
    state: dict[str, object] = {"facets": facets}
    links = "".join(
        f'<li class="css-menu-item css-a81k"><a class="css-link" href="/topics/{number}/all">Topic {number}</a></li>'
        for number in range(part_size // 100)
    )
    cards = ""
    if representation == "state":
        state["search"] = {"ads": [build_record(index) for index in range(ad_count)], "total": 20_000}
    else:
        cards = "".join(map(build_card, range(ad_count)))
    return (
        f'<html><head><link rel="next" href="?page=2"><style>{".a{margin:0}" * (part_size // 12)}</style></head><body>'
        f'<h1>20,000 cars</h1><nav><ul>{links}</ul></nav><ul class="css-4hd0">{cards}</ul>'
        f'<script id="state" type="application/json">{json.dumps(state)}</script>'
        f"<script>{'function f(a){return a+1};' * (part_size // 26)}</script></body></html>"
    )


def measure_cpu_milliseconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return 1000 * (time.process_time() - start)


def report_page(name: str, text: str) -> None:
    def extract(layout: PageLayout | None = None) -> object:
        return extract_page(Document(text, URL), layout)

    first_milliseconds = measure_cpu_milliseconds(extract)
    extraction = extract_page(Document(text, URL))
    if extraction is None:
        print(f"{name}: no cars")
        return
    layout = extraction.layout
    learned_milliseconds = min(measure_cpu_milliseconds(lambda: extract(layout)) for _ in range(REPETITION_COUNT))
    print(
        f"{name}: {len(text) / MEGABYTE:.2f} MB, {len(extraction.page.ads)} ads,"
        f" first {first_milliseconds:.0f} ms, learned {learned_milliseconds:.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path)
    paths = parser.parse_args().pages
    warm_up = [build_page(representation, 3, 0) for representation in ("state", "cards")]
    load_milliseconds = measure_cpu_milliseconds(lambda: [extract_page(Document(text, URL)) for text in warm_up])
    print(f"loading the vocabulary, once per process: {load_milliseconds:.0f} ms")
    for path in paths:
        report_page(f"{path.parent.name}/{path.name}", path.read_text(errors="replace"))
    for representation in () if paths else ("state", "cards"):
        for ad_count, size in ((20, 0), (50, 2 * MEGABYTE), (250, 10 * MEGABYTE)):
            report_page(representation, build_page(representation, ad_count, size))


if __name__ == "__main__":
    main()
