"""Leaving a browser's pages, whatever they are doing.

A live page can navigate by itself, as when its sign-in ends, and that takes the place of a test's own navigation.
"""

from functools import partial

from tests.support.product import eventually


def forget_sign_in(page):
    """The page is left first, or it would notice, and go to the sign-in form in the middle of the test's next step."""
    _leave(page)
    page.context.clear_cookies()


def close_context(context):
    """Chromium can lose a close that arrives as a page commits a navigation, and Playwright then waits for ever."""
    for page in context.pages:
        _leave(page)
    context.close()


def _leave(page):
    eventually(partial(_is_at_rest, page))


def _is_at_rest(page):
    from playwright.sync_api import Error

    try:
        page.goto("about:blank")
    except Error:  # The page's own navigation came between.
        return page.is_closed()
    return True
