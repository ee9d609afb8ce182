"""Check 3: no route shows a planted secret, and after an erasure no table holds a planted word."""

from django.db import connection

from tests.promise import shop
from tests.promise.model import require

OF_ALL = ["/tasks/", "/approvals/", "/approvals/?tab=decided", "/approvals/?tab=unknown", "/search/?q=message"]
OF_ALL += ["/audit/", "/audit/log/", "/audit/operations.csv", "/api/v1/tasks", "/api/v1/operations"]
OF_A_TASK = ["/tasks/{}/", "/api/v1/tasks/{}", "/api/v1/tasks/{}/content", "/api/v1/tasks/{}/export?format=request"]
OF_A_TASK += ["/tasks/{}/rounds/1/", "/api/v1/tasks/{}/rounds/2"]
OF_AN_OPERATION = ["/approvals/{}/", "/approvals/{}/edit/", "/audit/operations/{}/", "/api/v1/operations/{}"]


def routes(tasks, operations):
    of_tasks = [route.format(task) for task in tasks for route in OF_A_TASK]
    return [*OF_ALL, *of_tasks, *(route.format(operation) for operation in operations for route in OF_AN_OPERATION)]


def check_route(client, route):
    response = client.get(route)
    require(response.status_code in (200, 302, 404, 409), f"{route} answered {response.status_code}")
    shown = response.getvalue().decode().replace(" ", "")
    for secret in shop.SECRETS:
        require(secret.replace(" ", "") not in shown, f"{route} shows the secret {secret}")


def check_erased(word):
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT * FROM "{table}"')
            require(word not in repr(cursor.fetchall()).lower(), f"the table {table} holds a word that was erased")
