import pytest

from tests.support.mock_site import MockSite


@pytest.fixture(scope="module")
def new_site():
    sites = []

    def start(*arguments, **options):
        sites.append(MockSite(*arguments, **options))
        return sites[-1]

    yield start
    for site in sites:
        site.close()
