"""What a browser would send for a form that nobody touched."""

import re
from html.parser import HTMLParser


def submitted(html, action=""):
    """The values of the forms whose action contains `action`."""
    reader = _Reader(action)
    reader.feed(re.sub("\r\n?", "\n", html).replace("\x00", "\ufffd"))
    return {name: value.replace("\n", "\r\n") for name, value in reader.values.items()}


def submit_to(browser, address, **fields):
    """Post a served page's form with an httpx client, and follow where it leads."""
    token = re.search(r'name="csrfmiddlewaretoken" value="([^"]+)"', browser.get(address).text)[1]
    return browser.post(
        address, data={"csrfmiddlewaretoken": token, **fields}, follow_redirects=True
    ).raise_for_status()


class _Reader(HTMLParser):
    def __init__(self, action):
        super().__init__()
        self.action, self.inside, self.values, self.select, self.textarea = action, False, {}, None, None

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form":
            self.inside = self.action in given.get("action", "")
        elif not self.inside or "disabled" in given:
            return
        elif tag == "input" and (given.get("type") not in ("checkbox", "radio") or "checked" in given):
            self.values[given["name"]] = (given.get("value") or "").replace("\n", "")
        elif tag == "select":
            self.select = given["name"]
        elif tag == "option" and ("selected" in given or self.select not in self.values):
            self.values[self.select] = given["value"] or ""
        elif tag == "textarea":
            self.textarea = given["name"]
            self.values[self.textarea] = ""

    def handle_data(self, data):
        if self.textarea:
            self.values[self.textarea] += data

    def handle_endtag(self, tag):
        if tag == "textarea" and self.textarea:
            self.values[self.textarea] = self.values[self.textarea].removeprefix("\n")
            self.textarea = None
