import pytest


@pytest.fixture
def open_task(engine):
    """open_task(task, role) gives that task's page, as an account of that role gets it."""

    def open_task(task, role="developer", path=""):
        response = engine.client(role).get(f"/tasks/{task.pk}/{path}")
        assert response.status_code == 200
        return response

    return open_task
