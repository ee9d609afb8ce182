"""The pages in Chromium, on the demo's data."""

import re

from tests.support.pages import assert_accessible


def find_the_stray_refund(page, path):
    page.goto("/audit/statement/")
    with page.expect_download() as download:
        page.get_by_role("link", name="the demo shop's statement").click()
    download.value.save_as(path)
    page.get_by_label("Statement", exact=True).set_input_files(path)
    page.get_by_role("button", name="Check", exact=True).click()
    assert "310.00 USD" in page.get_by_role("row").filter(has_text="Unapproved").inner_text()
    assert_accessible(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Export as CSV").click()
    exceptions = download.value.path().read_text()
    assert exceptions.count('"unapproved"') == 1 and '"different"' not in exceptions and '"missing"' not in exceptions


def test_an_auditor_verifies_and_an_admin_erases(product, sign_in):
    product.serve("--demo")
    home = product.folder / "data" / "demo"
    page = sign_in(product.url, "demo", (home / "demo.password").read_text())
    page.goto("/audit/")
    page.get_by_role("button", name="Verify now").click()
    page.get_by_text("Verified up to entry").wait_for()
    assert_accessible(page)
    page.get_by_text("Export", exact=True).click()
    for name, label in {"bundle": "Signed bundle", "key": "Public key", "checkpoint": "Checkpoint, to"}.items():
        with page.expect_download() as download:
            page.get_by_role("link", name=label).click()
        download.value.save_as(product.folder / name)
    for width in (820, 900, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.locator("td.what").first.bounding_box()["width"] > 250
    find_the_stray_refund(page, product.folder / "statement.csv")
    page.goto("/audit/?sample=2")
    assert_accessible(page)
    page.get_by_role("link", name="All its receipts").click()
    page.get_by_text("The records agree").nth(1).wait_for()
    assert_accessible(page)
    page.goto("/audit/?state=rejected")
    page.locator(".row-link").click()
    page.get_by_text("The records agree").wait_for()
    assert_accessible(page)
    receipt, task = page.url, page.locator("dd > span.mono").inner_text()

    page.goto(f"/accounts/privacy/?task={task}")
    assert_accessible(page)
    page.get_by_label("to confirm").fill("erase")
    page.get_by_role("button", name=re.compile(r"Erase \d task")).click()
    page.get_by_text(re.compile(r"Erased the content of \d task")).wait_for()
    page.goto(receipt)
    assert "headset" not in page.content().lower()

    page.set_viewport_size({"width": 390, "height": 800})
    for path in (
        "audit/exceptions",
        "audit/log",
        "audit/roles",
        "audit/rules",
        "accounts",
        "accounts/new",
        "accounts/2",
        "password",
    ):
        page.goto(f"/{path}/")
        assert_accessible(page)
    page.goto("/audit/")
    page.get_by_text("Export", exact=True).click()
    menu = page.locator("main .menu-items").bounding_box()
    assert menu["x"] >= 0 and menu["x"] + menu["width"] <= 390
    product.env["COUNTERSIGN_HOME"] = str(home)
    assert product.command("verify", "--checkpoint", "checkpoint").returncode == 0
    assert product.command("verify", "--bundle", "bundle", "--public-key", "key").returncode == 0
