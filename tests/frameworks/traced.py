"""An agent in one framework, traced as that framework's own manual says. It runs in the frameworks' environment.

`traced.py FRAMEWORK` holds one conversation of two turns, named "chat-1". The environment says where to.
"""

import asyncio
import os
import sys

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

MODEL, SESSION, INSTRUCTIONS, PROMPTS = "some-model", "chat-1", "Be brief.", ("Where is P-7?", "And P-8?")
PROVIDER = {"base_url": os.environ["PROVIDER_URL"], "api_key": os.environ["COUNTERSIGN_TOKEN"]}


def track(parcel: str) -> str:
    """Find a parcel."""
    return f"{parcel} is at the depot"


async def pydantic_ai(tracing):
    from pydantic_ai import Agent
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    Agent.instrument_all(InstrumentationSettings(tracer_provider=tracing))
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(**PROVIDER))
    agent, history = Agent(model, name="desk", instructions=INSTRUCTIONS, tools=[track]), []
    for prompt in PROMPTS:
        history = (await agent.run(prompt, message_history=history, conversation_id=SESSION)).all_messages()


async def langgraph(tracing):
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition
    from openinference.instrumentation.langchain import LangChainInstrumentor

    def ask(state):
        return {"messages": model.invoke([("system", INSTRUCTIONS), *state["messages"]])}

    LangChainInstrumentor().instrument(tracer_provider=tracing)
    model = ChatOpenAI(model=MODEL, **PROVIDER).bind_tools([track])
    graph = StateGraph(MessagesState).add_node("model", ask).add_node("tools", ToolNode([track]))
    graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
    agent = graph.compile(InMemorySaver())
    for prompt in PROMPTS:
        agent.invoke({"messages": [("user", prompt)]}, {"configurable": {"thread_id": SESSION}})


async def openai_agents(tracing):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_trace_processors
    from openai import AsyncOpenAI
    from openinference.instrumentation import using_session
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    set_trace_processors([])  # The SDK's own would upload to OpenAI.
    OpenAIAgentsInstrumentor().instrument(tracer_provider=tracing)
    model, history = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(**PROVIDER)), []
    agent = Agent("desk", instructions=INSTRUCTIONS, model=model, tools=[function_tool(track)])
    with using_session(SESSION):
        for prompt in PROMPTS:
            history = (await Runner.run(agent, [*history, {"role": "user", "content": prompt}])).to_input_list()


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    asyncio.run(globals()[sys.argv[1]](provider))
    provider.shutdown()
