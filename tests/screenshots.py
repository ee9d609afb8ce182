"""Make the pictures in docs/images/ from a fresh demo.

Usage: python -m tests.screenshots [NAME...]
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.product import Product

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def approvals(page):
    page.goto("/approvals/")
    page.get_by_role("link", name="Refund $20.00").click()
    page.get_by_role("button", name="Approve a repeat").wait_for()


def audit(page):
    page.goto("/audit/")
    with page.expect_navigation():
        page.get_by_role("button", name="Verify now").click()


def task(page):
    page.goto("/tasks/new/")
    page.get_by_label("Message").fill("The keyboard from order A-1001 arrived broken. Please refund it.")
    page.get_by_role("button", name="Start task").click()
    page.get_by_role("button", name="Approve").wait_for()
    page.reload()  # The approvals count is then current too.


# Each function brings a signed-in page to what its picture shows. The last adds to the demo's data.
PICTURES = {scene.__name__: scene for scene in (approvals, audit, task)}


def main(names):
    with tempfile.TemporaryDirectory() as folder, Product(Path(folder)) as product, sync_playwright() as playwright:
        product.env.pop("DEEPSEEK_API_KEY", None)
        product.serve("--demo")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(base_url=product.url, viewport={"width": 1360, "height": 940}, device_scale_factor=2)
        page.goto("/login/")
        page.get_by_label("Name").fill("demo")
        page.get_by_label("Password").fill(re.search(r"password (\w+)", product.log)[1])
        with page.expect_navigation():
            page.keyboard.press("Enter")
        for name in names or PICTURES:
            PICTURES[name](page)
            page.wait_for_load_state()
            page.mouse.move(0, 0)
            page.screenshot(path=IMAGES / f"{name}.png", animations="disabled")
            print(IMAGES / f"{name}.png")


if __name__ == "__main__":
    main(sys.argv[1:])
