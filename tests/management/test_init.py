import subprocess
import sys

from tests.support.product import eventually


def test_a_newcomer_with_no_key_gets_passing_tests_and_approves_a_refund(product):
    product.from_nothing = True
    done = product.command("init")
    assert done.returncode == 0 and "countersign serve --reload" in done.stdout
    assert not (product.folder / "data").exists() and not (product.folder / "agents.py").exists()
    tests = [sys.executable, "-m", "pytest", "-q", "-p", "no:schemathesis"]
    tested = subprocess.run(tests, cwd=product.folder, env=product.env, capture_output=True, text=True)
    assert "2 passed" in tested.stdout, tested.stdout

    product.env["COUNTERSIGN_AGENTS"] = "my_agents.py"
    assert "no issues" in product.command("check").stdout
    assert "no provider to probe" in product.command("probe", "support").stderr
    product.add_user("me", "developer", "approver", "admin")
    product.serve()
    api = product.api("me")
    task = api.post("/tasks", json={"agent": "support", "prompt": "Refund order A-1001"}).json()
    [operation] = eventually(lambda: api.get("/operations").json()["items"])
    assert operation["summary"] == "Refund $49.00 on order A-1001"
    assert (operation["amount"], operation["currency"]) == ("49.00", "USD")
    api.post(f"/operations/{operation['id']}/approve", json={"digest": operation["digest"]})
    assert eventually(lambda: api.get(f"/tasks/{task['id']}").json()["answer"]) == "$49.00 is refunded on order A-1001."


def test_nothing_is_overwritten(product):
    (product.folder / "test_my_agents.py").write_text("mine")
    refused = product.command("init")
    assert refused.returncode == 1 and "test_my_agents.py" in refused.stderr
    assert {file.name: file.read_text() for file in product.folder.iterdir()} == {"test_my_agents.py": "mine"}
    assert "Cannot write to test_my_agents.py" in product.command("init", "test_my_agents.py").stderr
    assert "cd 'my shop'" in product.command("init", "my shop").stdout
    assert (product.folder / "my shop" / "my_agents.py").is_file()
