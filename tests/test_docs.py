"""The manual's commands, queries and links are true."""

import re
import shlex

import pytest
import typer

from carprice.cli.main import cli
from carprice.db.dictionary import render_data_dictionary
from carprice.db.read_only_query import execute_read_only_query
from tests.conftest import ROOT, CommandLine
from tests.support.dealer_imports import DAY, generate_ads, import_ads, retrain_test_market

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    fenced = re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL)
    return [block for block_language, block in fenced if re.fullmatch(language, block_language)]


def iterate_commands(group=None, arguments=()):
    for name, command in (group or typer.main.get_command(cli)).commands.items():
        if hasattr(command, "commands"):
            yield from iterate_commands(command, (*arguments, name))
        else:
            yield (*arguments, name), command


def test_demo_prints_deals_and_leaves_the_real_database_unchanged(settings, query, tmp_path):
    output = CommandLine(tmp_path, settings, fresh_interpreter=True)("run", "--demo").stdout

    assert "synthetic" in output
    assert "FROM deals" in output
    assert len(re.findall(r"(great|good)$", output, re.MULTILINE)) == 10
    assert "incomplete" not in output
    assert query("SELECT * FROM runs") == []


def test_documented_queries_run_and_cookbook_queries_return_rows(engine, tmp_path):
    ads = generate_ads(300)
    import_ads(engine, tmp_path, ads.assign(make=ads["make"].mask(ads.index == 9, "Harley-Davidson")))
    import_ads(engine, tmp_path, ads.assign(price=ads["price"] - 100), as_of=DAY.replace(day=9))
    import_ads(engine, tmp_path, generate_ads(5, first=900), source="mine", own=True)
    import_ads(engine, tmp_path, ads.assign(vin=None), market="CA", source="canadian")
    retrain_test_market(engine)
    retrain_test_market(engine, "CA")

    for page in PAGES:
        for sql in find_code_blocks(page, "sql"):
            for statement in filter(str.strip, sql.split(";")):
                if not re.search(r"^(CREATE|GRANT|ALTER)", statement, re.MULTILINE):
                    with execute_read_only_query(engine, statement) as (_, rows):
                        assert list(rows) or page.name != "sql.md", statement


def test_data_dictionary_matches_the_schema(engine):
    with engine.connect() as connection:
        assert (ROOT / "docs/data-dictionary.md").read_text() == render_data_dictionary(connection)


def test_every_command_has_an_example():
    assert [arguments for arguments, command in iterate_commands() if "carprice" not in (command.epilog or "")] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_commands_and_options_exist(page):
    commands_by_name = dict(iterate_commands())
    for block in find_code_blocks(page, "(?:sh|console)?"):
        for line in re.findall(r"^(?:\$ |\./bootstrap )?carprice (.*)", block.replace("\\\n", " "), re.MULTILINE):
            arguments = shlex.split(line, comments=True)
            command = commands_by_name.get(tuple(arguments[:2])) or commands_by_name[arguments[0],]
            options = {"--help", *(name for parameter in command.params for name in parameter.opts)}
            assert {word for word in arguments if word.startswith("--")} <= options, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
