"""The product as people install it: into a fresh environment, far from this checkout, with no extra."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support import product as program

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def copy_source(name, folder):
    """Leaves out bytecode, whose temporary files come and go while other tests run, which would fail the copy."""
    shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the files that a clone would have, so that the build leaves nothing in the checkout."""
    folder = tmp_path_factory.mktemp("source")
    probe = [*PIP, "download", "--no-deps", "--retries=1", "--dest", tmp_path_factory.mktemp("probe"), "hatchling"]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("no package index can be reached")
    for name in ("clients/python", "console", "loops", "static", "templates"):
        copy_source(name, folder)
    for file in [ROOT / ".gitignore", *filter(Path.is_file, ROOT.glob("[!.]*"))]:
        shutil.copy(file, folder)
    return folder


def as_wheel(source, folder):
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", source)  # By way of the source distribution.
    return next((folder / "dist").glob("*.whl"))


def as_git_url(source, folder):
    if not shutil.which("git"):
        pytest.skip("there is no git on PATH")
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], [*author, "commit", "--message", "Everything"]):
        run("git", *step, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_the_demo_works_styles_and_all(package, source, product, sign_in, monkeypatch):
    environment = product.folder / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    pins = ["--no-compile", "--constraint", ROOT / "constraints.txt"]
    run(*PIP, "--python", environment, "install", *pins, package(source, product.folder))
    monkeypatch.setattr(program, "PROGRAM", str(environment / "bin" / "countersign"))
    product.env.pop("PYTHONPATH", None)

    product.from_nothing = True
    product.serve("--demo")
    password = program.eventually(lambda: re.search(r"[Pp]assword:? +(\S+)", product.log))[1]
    page = sign_in(product.url, "demo", password)
    page.goto("/tasks/")
    assert page.locator("tbody tr").count() and page.evaluate("typeof htmx") == "object"
    assert page.evaluate("getComputedStyle(document.body).getPropertyValue('--radius')")
    for asset in (ROOT / "static").rglob("*.*"):
        assert httpx.get(f"{product.url}/{asset.relative_to(ROOT)}", trust_env=False).content == asset.read_bytes()

    assert product.command("init", "shop").returncode == 0
    _each_extra_is_asked_for_by_name(product)
    assert _home_of_the_client(environment) == "countersign_bundled"
    if package is as_wheel:
        _the_clients_own_package_comes_and_goes_beside_it(source, environment)


def _home_of_the_client(environment):
    asking = "import countersign_client as c, loops.client; assert c.Client is loops.client.Client; print(c.__file__)"
    return Path(subprocess.check_output([environment / "bin/python", "-I", "-c", asking], text=True)).parts[-3]


def _the_clients_own_package_comes_and_goes_beside_it(source, environment):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", environment / "dist", source / "clients/python")
    run(*PIP, "--python", environment, "install", "--no-index", next(environment.glob("dist/*.whl")))
    assert _home_of_the_client(environment) == "site-packages"
    run(*PIP, "--python", environment, "uninstall", "--yes", "countersign-client")
    assert _home_of_the_client(environment) == "countersign_bundled"


def _each_extra_is_asked_for_by_name(product):
    (product.folder / "uses_mcp.py").write_text("from loops.mcp import Server")
    wanting = {
        "mcp": {"COUNTERSIGN_AGENTS": "uses_mcp.py"},
        "notify": {"COUNTERSIGN_NOTIFY_URLS": "json://127.0.0.1:1"},
        "sso": {f"COUNTERSIGN_SSO_{name}": "set" for name in ("ISSUER", "CLIENT_ID", "CLIENT_SECRET", "GROUPS")},
    }
    plain, packages = product.env, {"mcp": "mcp", "notify": "apprise", "sso": "django-allauth[socialaccount]"}
    for extra, variables in wanting.items():
        product.env = plain | variables
        said = product.command("serve", "--port", product.port).stderr
        assert f"{extra} extra" in said and f"-m pip install '{packages[extra]}" in said and "Traceback" not in said
    product.env = plain | wanting["notify"] | wanting["sso"]
    for words in (["--help"], ["token", "-h"]):
        assert "usage: countersign" in product.command(*words).stdout
