"""Closing a browser's pages, whatever they are doing."""

from functools import partial

from tests.support.product import eventually


def close_context(context):
    """Chromium can lose a close that arrives as a page commits a navigation, and Playwright then waits for ever."""
    for page in context.pages:
        eventually(partial(_is_at_rest, page))
    context.close()


def _is_at_rest(page):
    from playwright.sync_api import Error

    try:
        page.goto("about:blank")
    except Error:  # The page's own navigation came between.
        return page.is_closed()
    return True
