"""A mock site whose pages are empty until a script fetches their content."""

import json
from dataclasses import replace

from tests.support import mock_pages as pages
from tests.support.mock_site import MockResponse, MockSite

SHELL = pages.render_html('<div id="root"></div><script src="/app.js"></script>')
APPLICATION = """
const show = data => {
    const cards = (data.items || data.hits).map(car => `<li><a href="${car.url}"><h2>${car.title}</h2></a>
        <span>${car.year}</span> <span>${car.mileage} km</span> <b>${car.price.toLocaleString("de")} €</b></li>`);
    root.insertAdjacentHTML("beforeend", `<ul>${cards.join("")}</ul>`);
};
const load = (url, options) => fetch(url, options).then(response => response.json()).then(show);
"""
LOAD_FROM_URL = 'load("/api" + location.pathname + location.search);'


def create_json_response(data):
    return MockResponse(json.dumps(data), headers={"Content-Type": "application/json"})


def render_api_results(cars, total, page_count, next_url):
    return json.dumps({"items": list(map(pages.build_state_record, cars)), "total": total, "next": next_url})


def render_redesigned_api_results(cars, total, page_count, next_url):
    """Render a response whose path to the records, IDs and URLs differ from those of `render_api_results`."""
    records = [pages.build_state_record(car) | {"id": f"L-{car.id}", "url": f"/vehicle/{car.id}"} for car in cars]
    return json.dumps({"hits": records, "totalCount": total, "nextUrl": next_url})


class JavaScriptSite(MockSite):
    """`script` starts the application, and `routes` maps further paths to functions of the request."""

    def __init__(self, cars=(), script=LOAD_FROM_URL, routes=None, **options):
        self.script = script
        self.routes = routes or {}
        super().__init__(cars, render_api_results, **options)

    def search(self, path="/cars", **settings):
        return super().search(path, **{"render": True, **settings})

    def get_paths(self):
        return [request.path for request in self.requests]

    def get_default_response(self, request):
        if request.path in self.routes:
            return self.routes[request.path](request)
        if request.path == "/cars":
            return MockResponse(SHELL)
        if request.path == "/app.js":
            return MockResponse(APPLICATION + self.script, headers={"Content-Type": "text/javascript; charset=utf-8"})
        if request.path == "/api/cars":
            response = super().get_default_response(replace(request, path="/cars"))
            return replace(response, headers={"Content-Type": "application/json"})
        return super().get_default_response(request)
