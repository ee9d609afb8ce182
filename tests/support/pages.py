"""Read a page as a person would."""

import html
import re

from axe_playwright_python.sync_playwright import Axe


def words(response):
    """The response's text, without its markup."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def assert_accessible(page):
    page.wait_for_load_state()  # A page's text can be found before its stylesheets have come.
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
        found = Axe().run(page)
        assert found.violations_count == 0, f"{page.url} in {scheme}: {found.generate_report()}"
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{page.url} scrolls sideways"
