"""Run a `countersign` command in a fork of a process that has the libraries loaded, which takes a third of the time.

It is for setting a test up. A command that is under test gets a process of its own, from `Product.command`.
"""

import atexit
import io
import json
import os
import subprocess
import sys
import threading
import traceback
from functools import cache
from importlib import import_module

from tests.support.database import ROOT

PASSWORD = "a-password-for-tests"
# None of these reads a setting when it is imported.
_MODULES = "console.cli loops celery.app django.db.migrations django.forms django.template pydantic psycopg"
_turn = threading.Lock()


def run(arguments, *, env, cwd, stdin=""):
    """Its output. It must succeed."""
    with _turn:
        print(json.dumps([arguments, env, str(cwd), stdin]), file=_parent().stdin, flush=True)
        output, error = json.loads(_parent().stdout.readline())
    assert not error, error
    return output


@cache
def _parent():
    command = [sys.executable, "-m", __name__]
    process = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(process.communicate)
    return process


def _hash_the_password_once():
    """At full strength, so that the served program finds nothing to upgrade."""
    from django.contrib.auth import hashers

    hasher, hashers.pbkdf2 = hashers.PBKDF2PasswordHasher(), cache(hashers.pbkdf2)
    salt = hasher.salt()
    hashers.PBKDF2PasswordHasher.salt = lambda _: salt
    hasher.encode(PASSWORD, salt)


def _run_here(arguments, env, cwd, stdin):
    from console.cli import main

    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv[1:], sys.stdin, sys.stdout, sys.stderr = arguments, io.StringIO(stdin), io.StringIO(), io.StringIO()
    try:
        main()
    except BaseException:
        return "", sys.stderr.getvalue() + traceback.format_exc()
    return sys.stdout.getvalue(), ""


if __name__ == "__main__":
    os.environ.pop("DJANGO_SETTINGS_MODULE", None)
    for name in _MODULES.split():
        import_module(name)
    _hash_the_password_once()
    for line in sys.stdin:
        if child := os.fork():
            if status := os.waitpid(child, 0)[1]:
                print(json.dumps(["", f"The command's process ended with status {status}."]), flush=True)
        else:
            print(json.dumps(_run_here(*json.loads(line))), file=sys.__stdout__, flush=True)
            os._exit(0)
