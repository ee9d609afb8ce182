"""An agent in one framework, gated by a released manual's recipe. It runs in the frameworks' environment.

`caller.py FRAMEWORK` loads the framework once. For each line of its input it forks, prints the child's process id, and
then prints how the child ended. The child holds one conversation, or resumes it if it was killed before.
"""

import asyncio
import json
import os
import sqlite3
import sys
import traceback
from importlib import import_module

import httpx

from tests.docs.pages import python_under

PAGE = "tests/frameworks/released_recipes.md"
MODEL, PROMPTS = "some-model", ("Please refund my order.", "And once more.")
PROVIDER = {"base_url": os.environ["PROVIDER_URL"], "api_key": "none"}


def langgraph(recipe, session, turns):
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import tools_condition

    model = ChatOpenAI(model=MODEL, **PROVIDER).bind_tools(recipe["gate"].tools())
    graph = StateGraph(MessagesState).add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_node("tools", recipe["gated_tools"]).add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", tools_condition)
    agent = graph.compile(SqliteSaver(sqlite3.connect(f"{session}.db", check_same_thread=False)))
    config = {"configurable": {"thread_id": session}}
    for prompt in PROMPTS[:turns]:
        given = None if agent.get_state(config).next else {"messages": [("user", prompt)]}
        state = agent.invoke(given, config, durability="sync")
    return state["messages"][-1].content


def openai_agents(recipe, session, turns):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
    from openai import AsyncOpenAI

    async def converse():
        agent = Agent("desk", model=OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(**PROVIDER)), tools=recipe["tools"])
        history = []
        for prompt in PROMPTS[:turns]:
            said = [*history, {"role": "user", "content": prompt}]
            result = await Runner.run(agent, said, context={"session": session})
            history = result.to_input_list()
        return result.final_output

    set_tracing_disabled(True)
    return asyncio.run(converse())


def pydantic_ai(recipe, session, turns):
    """On DBOS, which stores each of the model's replies and runs the workflow again after a crash."""
    from dbos import DBOS, SetWorkflowID
    from pydantic_ai import Agent
    from pydantic_ai.durable_exec.dbos import DBOSDurability
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    database = {"system_database_url": f"sqlite:///{session}.db", "application_version": "1"}
    DBOS(config={"name": "desk", "enable_otlp": False, "log_level": "ERROR", **database})
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(**PROVIDER))
    agent = Agent(model, name="desk", tools=recipe["tools"], capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def converse():
        history = []
        for prompt in PROMPTS[:turns]:
            result = await agent.run(prompt, deps={"session": session}, message_history=history)
            history = result.all_messages()
        return result.output

    DBOS.launch()
    if not DBOS.get_workflow_status(session):
        with SetWorkflowID(session):
            DBOS.start_workflow(converse)
    return DBOS.retrieve_workflow(session).get_result(polling_interval_sec=0.1)


def plain(recipe, session, turns):
    from openai import OpenAI

    messages = []
    for prompt in PROMPTS[:turns]:
        messages.append({"role": "user", "content": prompt})
        answer = recipe["converse"](OpenAI(**PROVIDER), MODEL, messages, session)
    return answer


# Each framework's heading among the recipes, and the modules that are slow to load.
FRAMEWORKS = {
    langgraph: ("LangGraph", "langchain_openai langgraph.prebuilt langgraph.checkpoint.sqlite"),
    openai_agents: ("OpenAI Agents SDK", "agents"),
    pydantic_ai: ("Pydantic AI", "pydantic_ai.durable_exec.dbos pydantic_ai.models.openai"),
    plain: ("A plain loop", "openai"),
}


def pay(order_id, **_):
    payment = {"order": order_id, "deadline": sys.float_info.max}
    return httpx.post(f"{os.environ['BANK_URL']}/pay?pid={os.getpid()}", json={**payment, "amount": 1}).json()


def hold_conversation(framework, session, turns, gated):
    recipe = {}
    exec(python_under(PAGE, "Connect from Python"), recipe)
    recipe["own_functions"]["ship"] = pay
    if not gated:
        recipe["ask_gate"] = lambda tool, arguments, **_: json.dumps(pay(**arguments))
    exec(python_under(PAGE, FRAMEWORKS[framework][0]), recipe)
    return framework(recipe, session, turns)


def main():
    framework = next(each for each in FRAMEWORKS if each.__name__ == sys.argv[1])
    for module in [*FRAMEWORKS[framework][1].split(), "loops.client", "openai.resources.chat"]:
        import_module(module)
    for line in sys.stdin:
        if child := os.fork():
            print(json.dumps(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])), flush=True)
            continue
        print(os.getpid(), flush=True)
        try:
            print(json.dumps(hold_conversation(framework, **json.loads(line))), flush=True)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


if __name__ == "__main__":
    main()
