import pytest

from carprice.config.scaffolding import FileAction, create_project

CURRENT_CONFIG = "[settings]\ndefault = carprice.scraper.settings\n"
OUTDATED_CONFIG = "[settings]\ndefault = scraper.settings\n"
OTHER_CONFIG = "[settings]\ndefault = shop.settings\n"
DEPLOY_SECTION = "\n[deploy]\nproject = cars\n"


@pytest.mark.parametrize(
    ("existing_text", "expected_action", "expected_text"),
    [
        (None, FileAction.CREATED, CURRENT_CONFIG),
        (CURRENT_CONFIG, FileAction.UNCHANGED, CURRENT_CONFIG),
        (OUTDATED_CONFIG + DEPLOY_SECTION, FileAction.UPDATED, CURRENT_CONFIG + DEPLOY_SECTION),
        (OTHER_CONFIG, FileAction.OTHER_PROJECT, OTHER_CONFIG),
    ],
)
def test_init_writes_or_updates_scrapy_config(tmp_path, existing_text, expected_action, expected_text):
    path = tmp_path / "scrapy.cfg"
    if existing_text:
        path.write_text(existing_text)

    assert create_project(tmp_path)[path] is expected_action
    assert path.read_text() == expected_text


def test_init_does_not_take_over_a_users_project_named_scraper(tmp_path):
    (tmp_path / "scraper").mkdir()
    (tmp_path / "scraper/settings.py").touch()
    (tmp_path / "scrapy.cfg").write_text(OUTDATED_CONFIG)

    assert create_project(tmp_path)[tmp_path / "scrapy.cfg"] is FileAction.OTHER_PROJECT
    assert (tmp_path / "scrapy.cfg").read_text() == OUTDATED_CONFIG
