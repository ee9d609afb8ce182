"""The pages that messages link to. Opening one decides nothing."""

from django.conf import settings


def to_task(task_id: str) -> str:
    return f"{settings.PUBLIC_URL}/tasks/{task_id}/"


def to_operation(operation_id: str) -> str:
    return f"{settings.PUBLIC_URL}/approvals/{operation_id}/"
