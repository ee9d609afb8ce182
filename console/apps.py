from django.apps import AppConfig
from django.core import checks


class ConsoleConfig(AppConfig):
    name = "console"

    def ready(self) -> None:
        from console.checks.agents import check_agents
        from console.checks.deploy import check_deployment

        checks.register(check_agents, "agents")
        checks.register(check_deployment, "deployment", deploy=True)
