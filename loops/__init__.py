"""Declare tools and agents. This module can be imported without Django being set up."""

from loops.core.budget import Budget
from loops.policy.declarations import Allowance, Approvers
from loops.providers import Model
from loops.tools.agent import Agent, ExternalAgent
from loops.tools.contract import Accepted, Context, Preview, ToolError
from loops.tools.tool import read_tool, write_tool

__all__ = [
    "Accepted",
    "Agent",
    "Allowance",
    "Approvers",
    "Budget",
    "Context",
    "ExternalAgent",
    "Model",
    "Preview",
    "ToolError",
    "read_tool",
    "write_tool",
]
