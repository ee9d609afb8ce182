"""The API page's advice, followed on the demo."""

import re
import subprocess

import httpx
from playwright.sync_api import expect


def test_both_ways_to_a_token_work_on_the_demo_and_a_wrong_folder_gets_no_database(product, sign_in):
    product.from_nothing = True
    product.serve("--demo")
    refused = product.command("token", "demo")
    assert (refused.returncode, "There is no Countersign data" in refused.stderr) == (1, True)
    assert not (product.folder / "data" / "countersign.sqlite3").exists()

    page = sign_in(product.url, "demo", re.search(r"password (\w+)", product.log)[1])
    page.goto("/api/")
    command = page.locator(".page-header code").first.inner_text()
    by_command = subprocess.run(command, shell=True, env=product.env, capture_output=True, text=True).stdout.strip()
    page.get_by_role("link", name="Issue one on your account's page").click()
    page.get_by_label("Name").fill("trying it")
    page.get_by_role("button", name="Issue token").click()
    by_page = page.locator("#secret").inner_text()
    for token in (by_command, by_page):
        headers = {"Authorization": f"Bearer {token}"}
        assert httpx.get(f"{product.url}/api/v1/tasks", headers=headers, trust_env=False).status_code == 200
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("A token has been issued since")
    expect(page.get_by_role("button", name="Revoke")).to_have_count(2)
