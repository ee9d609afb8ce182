"""What the API takes and gives. Argument values always travel as JSON text, so that no number is rounded."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from loops.actions.messages import IfBusy, Speaker


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


_ON_BEHALF_OF = "The account name of the member of staff behind a service account. It grants nothing."


class NewAttachment(Body):
    name: str
    media_type: str = Field(description="image/png, image/jpeg, image/webp or image/gif.")
    data: str = Field(description="The picture, in base64.")


# Only the first bad one is described, since describing a million would take a minute.
Attachments = Annotated[list[NewAttachment], Field(fail_fast=True)]


class NewTask(Body):
    agent: str
    prompt: str
    context: dict[str, Any] | None = Field(None, description="Trusted: tools see it, the model does not.")
    reference: str | None = Field(None, description="The task's name in your system, a ticket's number for instance.")
    url: str | None = Field(None, description="Where it is in your system: an http or https address.")
    on_behalf_of: str | None = Field(None, description=_ON_BEHALF_OF)
    attachments: Attachments | None = Field(None, description="At most 8 pictures.")


class NewMessage(Body):
    content: str
    role: Speaker = Field("user", description="`staff` records what staff told the customer, and asks no model.")
    if_busy: IfBusy = Field("queue", description="If the task has not ended: `queue`, `interrupt` or `reject` (409).")
    attachments: Attachments | None = Field(None, description="At most 8 pictures.")
    on_behalf_of: str | None = Field(None, description=_ON_BEHALF_OF)


class AsRead(Body):
    digest: str = Field(description="The digest of the operation as you read it.")


class Approval(AsRead):
    note: str | None = Field(None, description="For colleagues and auditors. The model is not told.")
    seen: str | None = Field(None, description="The operation's `seen` as you read it: 409 if there is news since.")


class Question(AsRead):
    message: str = Field(description="The model is told this, and may propose the write again.")


class NewComment(Body):
    text: str


class Acknowledgement(Body):
    note: str = Field(description="What was done about it.")


class Rejection(AsRead):
    reason: str = Field(description="The model is told this.")


class Edit(AsRead):
    arguments: str = Field(description="All the arguments, as JSON text.")


class Settlement(Body):
    happened: bool
    evidence: str


class Problem(BaseModel):
    detail: str


class Used(BaseModel):
    requests: int = Field(description="Completions received.")
    attempts: int = Field(description="Requests sent.")
    calls: int = Field(description="Proposals of accepted rounds.")
    executions: int = Field(description="Times that a tool's own function was entered.")
    tokens: int
    cost: str | None = Field(description="A decimal as text. Null without prices, or without the provider's counts.")


class Call(BaseModel):
    call_id: str
    tool: str
    arguments: str | None
    outcome: str | None
    code: str | None
    replayed: bool
    result: Any = Field(description="What the model was told.")
    operation: str | None


class Round(BaseModel):
    number: int
    finish_reason: str
    stop_reason: str | None = Field(description="Why this round ended the turn. Null if it did not.")
    content: str | None
    calls: list[Call]


class Attachment(BaseModel):
    name: str
    media_type: str
    size: int
    url: str = Field(description="The path that serves it.")


class Message(BaseModel):
    role: str
    author: str | None
    on_behalf_of: str | None
    content: str
    attachments: list[Attachment]
    after_round: int
    delivered: bool = Field(description="It has its place in what the model is sent.")


class TaskSummary(BaseModel):
    id: str
    conversation: str = Field(description="An opaque text, which a gate session and its recordings have in common.")
    agent: str
    status: str
    stop_reason: str | None
    reference: str | None
    url: str | None
    requester: str | None
    created_at: str
    used: Used


class Task(TaskSummary):
    answer: str | None = Field(description="A model's words. Null unless the task is completed.")
    detail: str | None = Field(description="Why the task stopped, or what it waits for.")
    rounds: list[Round]
    messages: list[Message] = Field(description="What people wrote, starting with the prompt.")


class Tasks(BaseModel):
    items: list[TaskSummary]
    next: str | None


class Need(BaseModel):
    groups: list[str] = Field(description="Empty if any approver will do.")
    count: int
    approved_by: list[str]


class Comment(BaseModel):
    by: str
    text: str


class Operation(BaseModel):
    id: str
    task: str
    tool: str
    arguments: str
    runs_with: str | None = Field(description="The arguments as the tool gets them, if its validation changes any.")
    digest: str
    seen: str = Field(description="Stands for its warnings and comments. Send it with an approval.")
    state: str
    reason: str | None
    summary: str
    changes: dict[str, Any] = Field(description="Each label's value before and after.")
    amount: str | None = Field(description="The money that it moves, as an exact decimal in whole units.")
    currency: str | None = Field(description="The amount's ISO 4217 code.")
    service_reference: str | None = Field(description="What the service knows the write by.")
    rules: str | None = Field(description="The digest of the rules under which it was last judged.")
    context: dict[str, Any]
    requester: str | None
    expires_at: str
    approvals_needed: int
    approved_by: list[str]
    needs: list[Need]
    needs_passkey: bool = Field(description="An approval must be signed with a passkey, which no token can do.")
    escalated: bool
    allowance: str | None = Field(description="The allowance that its hook named, whether or not it sufficed.")
    on_behalf_of: str | None
    comments: list[Comment]
    repeats: list[str] = Field(description="At most 20: those that were sent, and then the newest.")
    repeats_total: int = Field(description="How many `repeats` would hold without that limit.")
    hidden_repeats: int = Field(description="Repeats in teams that this operation's team cannot see.")
    related: list[str] = Field(description="Operations of other tools on the same subject. At most 20.")
    related_total: int
    accepted_reference: str | None = Field(description="The service's reference, if it accepted the write.")
    overdue: bool
    settlement: Any = Field(description="How an accepted write ended, in the shape of a result.")
    acknowledged: bool
    contradicted: bool = Field(description="The tool's late result contradicts how the outcome was settled.")


class Operations(BaseModel):
    items: list[Operation]
    next: str | None


def problems(*statuses: int) -> dict[int, type[Problem]]:
    return dict.fromkeys((401, 403, 422, *statuses), Problem)
