"""A shop's agent in one framework, gated by the guide's own lines. It runs in the frameworks' environment.

`hosted.py FRAMEWORK` loads the framework once. At each empty line of its input it forks, and the child is one life of
the agent's process. That prints its process id, and answers each line of JSON with another until it is killed.
`hosted.mjs` does the same for the Vercel AI SDK.
"""

import asyncio
import json
import os
import signal
import sys
import traceback
from importlib import import_module

import httpx

from tests.docs.pages import cell_beside, python_under

GUIDE, MODEL = "docs/gate-guide.md", "some-model"
PROVIDER = {"base_url": os.environ["PROVIDER_URL"], "api_key": "none"}


def opening_hours() -> str:
    """Say when the shop is open."""
    return "From nine to five."


async def langgraph():
    import aiosqlite
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    checkpointer = AsyncSqliteSaver(await aiosqlite.connect("tickets.db"))
    return {"model": ChatOpenAI(model=MODEL, **PROVIDER), "own_tools": [opening_hours], "checkpointer": checkpointer}


async def openai_agents():
    from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, RunConfig, function_tool, set_tracing_disabled
    from openai import AsyncOpenAI

    set_tracing_disabled(True)
    # The SDK itself drops a call from the history if its id comes again, so its model numbers them.
    model = OpenAIChatCompletionsModel("numbering-model", AsyncOpenAI(**PROVIDER))
    agent = Agent("desk", model=model, tools=[function_tool(opening_hours)])
    return {"agent": agent, "RunConfig": RunConfig, "ModelSettings": ModelSettings}


async def pydantic_ai():
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return {"agent": Agent(OpenAIChatModel(MODEL, provider=OpenAIProvider(**PROVIDER)), tools=[opening_hours])}


# Each framework's heading in the guide, and the modules that are slow to load.
FRAMEWORKS = {
    "langgraph": (langgraph, "LangGraph", "langchain_openai langgraph.checkpoint.sqlite.aio"),
    "openai_agents": (openai_agents, "OpenAI Agents SDK", "agents"),
    "pydantic_ai": (pydantic_ai, "Pydantic AI", "pydantic_ai.models.openai"),
}


def ship(order_id, boxes):
    payment = {"order": order_id, "amount": boxes, "deadline": sys.float_info.max}
    return httpx.post(f"{os.environ['BANK_URL']}/pay?pid={os.getpid()}", json=payment).json()


def naming_the_ticket(wrapping, addition):
    if addition.startswith("options="):
        return wrapping.replace("**more", f"{addition}, **more")
    return wrapping.replace("think(state)", "think(state, config)").replace("tools.bind(model)", addition)


class Shop:
    """Each public method is a command."""

    async def start(self, patience, recorded):
        build, heading, _ = FRAMEWORKS[sys.argv[1]]
        if recorded:
            proxy = f"{os.environ['COUNTERSIGN_URL']}/agents/desk/v1"
            PROVIDER.update(base_url=proxy, api_key=os.environ["COUNTERSIGN_TOKEN"])
        more = {"functions": {"ship": ship}, "patience": patience, "about": self._about}
        self._fails = False
        self._sent = asyncio.Queue()
        self._guide = {**await build(), "more": more, "send": lambda *letter: self._sent.put(letter)}
        wrapping = python_under(GUIDE, heading).replace('"tickets")', '"tickets", **more)')
        if recorded:
            exec(python_under(GUIDE, "Record it too"), self._guide)
            wrapping = naming_the_ticket(wrapping, cell_beside(GUIDE, heading))
        exec(python_under(GUIDE, "Install"), self._guide)
        exec(wrapping.replace("own_tools)", "own_tools, **more)"), self._guide)
        exec(python_under(GUIDE, "Run and resume"), self._guide)

    def _about(self, ticket):
        fails, self._fails = self._fails, False
        if fails:
            raise RuntimeError("The shop's database is away.")
        return {"url": f"http://127.0.0.1/{ticket}"}

    async def fail_once(self):
        self._fails = True

    async def write(self, ticket, text, message_id):
        """Gives what the customer is sent."""
        await self._guide["on_message"](ticket, text, message_id)
        return None if self._sent.empty() else self._sent.get_nowait()[1]

    async def answer(self, ticket, text):
        """Run with no `deliver`."""
        return (await self._guide["desk"].run(ticket, text)).answer

    async def resume_twice(self, ticket):
        outcomes = await asyncio.gather(self._guide["desk"].run(ticket), self._guide["desk"].run(ticket))
        return [{"answer": each.answer, "waiting": [call["tool"] for call in each.waiting]} for each in outcomes]

    async def follow(self):
        """Gives the first ticket that is answered, and the answer."""
        following = asyncio.create_task(self._guide["resume_forever"]())
        try:
            ticket, answer = await asyncio.wait_for(self._sent.get(), 120)
            await self._guide["desk"].run(ticket)  # Its turn comes once the answer has been saved as sent.
            return ticket, answer
        finally:
            following.cancel()

    async def follow_and_die(self):
        """The process is killed when it is about to send an answer."""
        await self._guide["desk"].follow(lambda *_: os.kill(os.getpid(), signal.SIGKILL))

    async def deliver(self, ticket, text, refused):
        """Run with `deliver`, which fails for an answer that holds `refused`. Gives what was sent, and any failure."""
        sent = []

        def send(_, answer):
            if refused and refused in answer:
                raise ConnectionError("The helpdesk refuses it.")
            sent.append(answer)

        try:
            await self._guide["desk"].run(ticket, text, deliver=send)
        except ConnectionError:
            sent.append("failed")
        return sent

    async def crowd(self, tickets):
        """Each asks for a refund. Gives how many have paused."""
        places = asyncio.Semaphore(8)

        async def ask(ticket):
            async with places:
                return bool((await self._guide["desk"].run(ticket, f"refund {ticket}")).waiting)

        return sum(await asyncio.gather(*map(ask, tickets)))

    async def drive_by_hand(self, ticket, text):
        """LangGraph alone: a blocking graph, which is given `next_input`. Gives the last message, or the interrupt."""
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.prebuilt import tools_condition

        from countersign_client.adapters.langgraph import next_input

        tools, config = self._guide["tools"], {"configurable": {"thread_id": ticket}}
        model = tools.bind(self._guide["model"])
        builder = StateGraph(MessagesState).add_node(
            "think", lambda state: {"messages": model.invoke(state["messages"])}
        )
        builder.add_node("tools", tools.node).add_edge(START, "think").add_edge("tools", "think")
        builder.add_conditional_edges("think", tools_condition)

        def invoke():
            with SqliteSaver.from_conn_string("by-hand.db") as checkpointer:
                graph = builder.compile(checkpointer)
                return graph.invoke(next_input(graph.get_state(config), text), config, durability="sync")

        state = await asyncio.to_thread(invoke)
        return state["__interrupt__"][0].value if "__interrupt__" in state else state["messages"][-1].content


async def live():
    shop = Shop()
    print(os.getpid(), flush=True)
    for line in sys.stdin:
        command, *arguments = json.loads(line)
        try:
            answer = await getattr(shop, command)(*arguments)
        except Exception as error:
            traceback.print_exc()
            answer = {"raised": type(error).__name__}
        print(json.dumps(answer), flush=True)


def main():
    slow = FRAMEWORKS[sys.argv[1]][2].split()
    for module in [*slow, f"countersign_client.adapters.{sys.argv[1]}", "openai.resources.chat"]:
        import_module(module)
    while os.read(0, 1):
        if child := os.fork():
            os.waitpid(child, 0)
            print('"ended"', flush=True)
        else:
            asyncio.run(live())
            os._exit(0)


if __name__ == "__main__":
    main()
