import csv
import io
import json

import pytest
from fastapi import Request

from carprice.core.escaping import escape_spreadsheet_cell, replace_control_characters
from carprice.reports.table_writers import Format, write_rows
from carprice.scraper.crawl.result import CrawlResult
from carprice.scraper.exporters import TextCsvExporter
from carprice.web.responses import EscapedJSONResponse
from carprice.web.templating import render_page

CONTROL_CHARACTERS = ["\x1b", "\x7f", "\x9b", "\u202e", "\u2066", "\u200f", "\u200b", "\u2028", "\ud83d"]
FORMULAS = ["=SUM(1)", " =SUM(1)", "\n=1", "@A1", "+41 44", "-007", "-1+1", "-1\n+A1", "\t1"]


def render_cell(text, output_format):
    output = io.StringIO(newline="")
    write_rows(["title"], [[text]], output_format, output)
    return output.getvalue()


@pytest.mark.parametrize("character", CONTROL_CHARACTERS, ids=ascii)
def test_crawl_summary_replaces_control_characters(character):
    outcome = CrawlResult("cars")
    outcome.fail(f"no{character}ads")

    assert outcome.format_summary() == "cars: failed: no ads"


@pytest.mark.parametrize("character", CONTROL_CHARACTERS, ids=ascii)
def test_no_output_format_emits_control_characters(character):
    title = f"Golf{character}GTI"

    assert render_cell(title, Format.table).splitlines()[-1] == "Golf GTI"
    assert render_cell(title, Format.csv) == "title\nGolf GTI\n"
    assert character not in render_cell(title, Format.json)
    assert json.loads(render_cell(title, Format.json)) == [{"title": title}]


@pytest.mark.parametrize("text", ["Škoda 현대", "پژو\u200cپارس"])
def test_printable_text_is_unchanged(text):
    assert replace_control_characters(text) == text


@pytest.mark.parametrize("title", FORMULAS, ids=ascii)
def test_csv_output_quotes_formulas(title):
    assert escape_spreadsheet_cell(title) == f"'{title}"
    assert list(csv.reader(io.StringIO(render_cell(title, Format.csv), newline=""))) == [["title"], [f"'{title}"]]


@pytest.mark.parametrize("title", ["=SUM(1)", "@A1", "+41 44", "-007"])
def test_feed_export_quotes_formulas(title):
    assert TextCsvExporter(io.BytesIO()).serialize_field({}, "title", title) == f"'{title}"


def test_carriage_return_does_not_start_a_row_with_a_formula():
    assert render_cell("Golf\r=1", Format.csv) == "title\nGolf =1\n"


@pytest.mark.parametrize("character", CONTROL_CHARACTERS, ids=ascii)
def test_pages_and_api_responses_emit_no_control_characters(character):
    title = f"Golf{character}GTI"

    page = render_page(Request({"type": "http", "path": "/"}), "error.html", error_message=title)
    response = EscapedJSONResponse({"title": title})

    assert "Golf GTI" in page.body.decode()
    assert character not in response.body.decode()
    assert json.loads(response.body) == {"title": title}


def test_control_character_does_not_hide_a_formula():
    assert escape_spreadsheet_cell("\u200b=1") == "' =1"


@pytest.mark.parametrize("text", ["-73.5", "-5", "-0,5", "Golf - GTI"])
def test_negative_numbers_and_plain_text_are_not_quoted(text):
    assert escape_spreadsheet_cell(text) == text
