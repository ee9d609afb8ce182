"""Everything that lint can say, as two tables.

A *rule*, such as `invalid_arguments`, is what users see and may `--ignore`, so its name never changes. A *cause* is one
way of breaking a rule, such as arguments that were cut short, and has its own words and its own mend. The checks in
`rules` and `refusals` name only the cause. To add one, give it a row here and a pair of requests in `test_mends.py`.
"""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "info"]

RULES: dict[str, Severity] = {
    "unanswered_call": "error",
    "open_call": "info",
    "orphan_result": "error",
    "duplicate_result": "error",
    "interleaved_message": "error",
    "duplicate_call_id": "error",
    "missing_call_id": "error",
    "reused_call_id": "warning",
    "invalid_arguments": "error",
    "unknown_tool": "error",
    "schema_violation": "error",
    "missing_reasoning": "error",
    "forced_choice_with_thinking": "error",
    "empty_assistant": "error",
    "empty_tool_calls": "error",
    "non_string_result": "error",
    "markup_in_answer": "warning",
    "repeated_call": "warning",
    "missing_tool_name": "error",
    "call_id_too_long": "error",
    "unknown_role": "error",
    "missing_signature": "error",
    "lone_reasoning": "error",
    "malformed_request": "error",
    "unread_content": "warning",
}


@dataclass(frozen=True)
class Cause:
    text: str  # It may name the `{call}` and a `{detail}`.
    mend: str  # Doing as it says clears the finding, which a test checks for every cause.
    rule: str = "malformed_request"
    refused_with: str = ""  # A pattern for the words of providers' errors, by which `explain` ties one to this cause.
    is_refused: bool = True  # False if the large providers take the request all the same.


# Words with which providers refuse more than one cause.
_NO_RESULT = (
    r"must be followed by tool messages|without `?tool_result|No tool output found|Expected toolResult blocks"
    r"|number of function response parts|same number of function calls"
)
_NO_CALL = (
    r"must be a response to a prece+ding message|unexpected `?tool_use_id|No tool call found|not found in 'tool_calls'"
    r"|function response turn comes immediately|number of toolResult blocks.{0,60}exceeds|Unexpected role 'tool'"
)
_BAD_JSON = r"arguments.{0,80}(JSON|pars)|(JSON|pars).{0,80}arguments"
_NO_OBJECT = r"input.{0,60}(valid dictionary|be an object|json object)|arguments.{0,80}(object|JSON)"
_NO_REASONING = r"in the thinking mode must be passed back|Missing `?(reasoning_content|thinking block)"
_NO_TYPE = r"missing field `?type|Missing required parameter: '[^']*type'"
_BAD_NAME = r"name.{0,80}(pattern|too long|must be a-z)|Invalid function name"
_BAD_PART = r"unknown variant|untagged enum|Invalid value: '|does not match any of the expected tags|invalid type: seq"

CAUSES: dict[str, Cause] = {
    # Calls and their results.
    "unanswered_call": Cause(
        "The conversation goes on, but {call} never gets a result.",
        "Add its result straight after the call, even if the tool failed or did not run.",
        rule="unanswered_call",
        refused_with=_NO_RESULT,
    ),
    "open_call": Cause(
        "The transcript ends before {call} has a result.",
        "That is usual in finished runs, but a provider would refuse it as it is: to go on, add the result first.",
        rule="open_call",
        refused_with=_NO_RESULT,
        is_refused=False,
    ),
    "open_request": Cause(
        "The request ends before {call} has a result, so a provider would refuse it as it is.",
        "Add the result, then send it.",
        rule="open_call",
        refused_with=_NO_RESULT,
    ),
    "orphan_result": Cause(
        "The result for {detail} answers no earlier call.",
        "Restore the assistant message that made the call, or drop the result; trim history by whole rounds.",
        rule="orphan_result",
        refused_with=_NO_CALL,
    ),
    "result_of_stored_call": Cause(
        "The result for {detail} answers no earlier call.",
        "The provider holds the earlier history, so nothing needs mending if the call is there. If not, send it too.",
        rule="orphan_result",
        refused_with=_NO_CALL,
        is_refused=False,
    ),
    "duplicate_result": Cause(
        "This is a second result for {call}.",
        "Keep one result for each call; a retry should replace the first, not follow it.",
        rule="duplicate_result",
        refused_with=r"single result|multiple `?tool_result|Duplicate value for 'tool_call_id'|duplicate Ids"
        f"|{_NO_CALL}",
    ),
    "interleaved_message": Cause(
        "This message stands between {call} and its result.",
        "Move it before the round's calls or after the last of their results.",
        rule="interleaved_message",
        refused_with=f"{_NO_RESULT}|{_NO_CALL}",
    ),
    "content_before_result": Cause(
        "Other content stands before the result of {call}, in the same message.",
        "Put every tool_result block first, and the rest after them.",
        rule="interleaved_message",
        refused_with=_NO_RESULT + r"|must begin with a matching number",
    ),
    "split_results": Cause(
        "The result of {call} is not in the same message as the other results of its reply.",
        "Put all the results of one reply in a single user message.",
        refused_with=_NO_RESULT,
    ),
    "call_before_user": Cause(
        "The conversation starts with {call}, and the provider wants a user's message before it.",
        "Start with a user's message; trim history only where one begins.",
        refused_with=r"function call turn comes immediately after|must start with a user message",
    ),
    "repeated_call": Cause(
        "The model makes {call} for the third round running, with the same arguments.",
        "Make the result say what to do next, so that the model goes on, and bound the number of rounds.",
        rule="repeated_call",
        is_refused=False,
    ),
    # Ids and names.
    "duplicate_call_id": Cause(
        "The id of {call} is given to another call of the same reply.",
        "Give each call an id of its own, and put the same id on its result.",
        rule="duplicate_call_id",
        refused_with=r"ids must be unique|Duplicate value for 'tool_call_id'|duplicate (tool call )?Ids?",
    ),
    "call_id_used_before": Cause(
        "The id of {call} was already used in message {detail}, and this provider takes each id once in a request.",
        "Give the later call a new id, and put the same id on its result.",
        rule="duplicate_call_id",
        refused_with=r"ids must be unique",
    ),
    "reused_call_id": Cause(
        "The id of {call} was already used in message {detail}.",
        "Pair results with the latest call, and rename the id for servers that need ids to be unique.",
        rule="reused_call_id",
        refused_with=r"ids must be unique|Duplicate value for 'tool_call_id'",
        is_refused=False,
    ),
    "missing_call_id": Cause(
        "There is no id on {detail}, and this format pairs calls and results by id.",
        "Put the same non-empty id on the call and on its result; make one up if the server gave none.",
        rule="missing_call_id",
        refused_with=r"(missing field|Missing (required )?parameter).{0,60}id\b"
        r"|id\b'?: (empty string|Field required|String should)|Invalid type for '[^']*id'",
    ),
    "call_id_too_long": Cause(
        "The id of {call} is too long: {detail}.",
        "Put the same shorter id, such as a hash of this one, on the call and on its result.",
        rule="call_id_too_long",
        refused_with=r"id': string too long|Tool call id was|toolUseId.{0,120}length",
    ),
    "call_id_pattern": Cause(
        "The id of {call} must match {detail}.",
        "Put the same id of that form on the call and on its result.",
        refused_with=r"id: String should match pattern|Tool call id was|toolUseId.{0,120}pattern",
    ),
    "missing_tool_name": Cause(
        "There is no tool's name on {call}.",
        "Send the name that the model gave; when joining a stream, do not let a later empty name overwrite it.",
        rule="missing_tool_name",
        refused_with=r"name'?: (empty string|Name cannot be empty|String should have at least)|[Mm]issing.{0,80}name",
    ),
    "nameless_result": Cause(
        "There is no tool's name on this result.",
        "Give it the name of its call.",
        rule="missing_tool_name",
        refused_with=r"Name cannot be empty|[Mm]issing.{0,80}name",
    ),
    "call_name_pattern": Cause(
        "The name in {call} does not match {detail}.",
        "Rename the tool in the history, even if the model made the name up.",
        refused_with=_BAD_NAME,
    ),
    "item_id": Cause(
        "This item's own id {detail}.",
        "Leave the item's id out. Only call_id pairs a call with its result.",
        refused_with=r"Expected an ID that",
    ),
    "duplicate_item": Cause(
        "An earlier item has the id {detail} too.",
        "Send each item once.",
        refused_with=r"Duplicate item found",
    ),
    # Arguments.
    "cut_arguments": Cause(
        "The arguments of {call} are cut short: {detail}.",
        "Raise the output token limit and ask again. Do not run the tool on part of its arguments.",
        rule="invalid_arguments",
        refused_with=_BAD_JSON,
        is_refused=False,
    ),
    "empty_arguments": Cause(
        "The arguments of {call} are empty, which is not valid JSON.",
        'Send "{}" for a call without arguments. If the reply ended at its token limit, ask again instead.',
        rule="invalid_arguments",
        refused_with=_BAD_JSON + r"|arguments'.{0,40}(null|empty)|Missing required parameter: '[^']*arguments'",
        is_refused=False,
    ),
    "joined_arguments": Cause(
        "The arguments of {call} go on after their first JSON value: {detail}.",
        "Keep one object for each call. When joining a stream, keep calls apart by their index and id.",
        rule="invalid_arguments",
        refused_with=_BAD_JSON + "|Extra data",
        is_refused=False,
    ),
    "invalid_arguments": Cause(
        "The arguments of {call} cannot be used: {detail}.",
        "Answer with an error instead of running the tool, and put {} in their place in the history.",
        rule="invalid_arguments",
        refused_with=_BAD_JSON,
        is_refused=False,
    ),
    "arguments_not_an_object": Cause(
        "The arguments of {call} are JSON, but not an object.",
        "Send one object. If this is an object written as a string, it was serialised once too often.",
        rule="invalid_arguments",
        refused_with=_NO_OBJECT,
        is_refused=False,
    ),
    "input_not_an_object": Cause(
        "The arguments of {call} are not an object, which this API wants in place of JSON text.",
        "Parse the text and send the object itself, or {} if there are no arguments.",
        rule="invalid_arguments",
        refused_with=_NO_OBJECT,
    ),
    "object_arguments": Cause(
        "The arguments of {call} are an object, where the provider wants JSON text.",
        "Serialise them to a string, with json.dumps or JSON.stringify.",
        rule="invalid_arguments",
        refused_with=r"arguments.{0,60}string|invalid type: map, expected a string",
    ),
    "unknown_tool": Cause(
        "The request does not declare the tool of {call}.",
        "Declare the tool. If the model made the name up, answer with an error that lists the tools there are.",
        rule="unknown_tool",
        refused_with=r"which was not in request\.tools",
        is_refused=False,
    ),
    "schema_violation": Cause(
        "The arguments of {call} break the tool's schema: {detail}.",
        "Widen the schema if the value is right. If not, answer with an error that names the field.",
        rule="schema_violation",
        refused_with=r"did not match schema",
        is_refused=False,
    ),
    # Reasoning.
    "missing_reasoning": Cause(
        "This assistant message has no reasoning_content, which DeepSeek needs back when it thinks with tools.",
        'Send reasoning_content as the model gave it, or "" where it gave none.',
        rule="missing_reasoning",
        refused_with=_NO_REASONING,
    ),
    "missing_thinking_block": Cause(
        "This reply has no thinking block, which DeepSeek needs back when it thinks with tools.",
        "Send the thinking block that came with the reply, or turn thinking off.",
        rule="missing_reasoning",
        refused_with=_NO_REASONING,
    ),
    "missing_reasoning_item": Cause(
        "This reply does not start with its reasoning_text, which DeepSeek needs back when it thinks with tools.",
        "Put the reasoning item that came with the reply before its other items, or turn thinking off.",
        rule="missing_reasoning",
        refused_with=_NO_REASONING,
    ),
    "missing_signature": Cause(
        "There is no thought signature on {call}, and Gemini 3 needs one on each step of the present turn.",
        "Send the model's reply back whole, with its signature on the call that it came on.",
        rule="missing_signature",
        refused_with=r"missing a `?thought_signature",
    ),
    "unsigned_thinking": Cause(
        "The thinking block in part {detail} has no signature.",
        "Send the block back with its signature, or drop it if another provider's model wrote it.",
        refused_with=r"signature: Field required|Invalid `?signature",
    ),
    "lone_reasoning": Cause(
        "This reasoning item has no message or call of the model after it.",
        "Send the item that came with it too, or drop both; trim history by whole rounds.",
        rule="lone_reasoning",
        refused_with=r"without its required following item",
    ),
    "reasoning_without_summary": Cause(
        "This reasoning item has no summary.",
        "Send its summary, or [] if it has none.",
        refused_with=r"[Mm]issing required.{0,60}summary",
    ),
    "forced_choice_with_thinking": Cause(
        "tool_choice forces a call, which the provider refuses while the model thinks.",
        "Leave tool_choice out, or turn thinking off.",
        rule="forced_choice_with_thinking",
        refused_with=r"does not support this tool_choice|Thinking may not be enabled when tool_choice",
    ),
    "thinking_budget": Cause(
        "The thinking budget is {detail} tokens, and must be at least 1,024.",
        "Raise budget_tokens to 1,024 or more, and keep max_tokens above it.",
        refused_with=r"budget_tokens",
    ),
    # Messages and their parts.
    "unknown_role": Cause(
        "The provider refuses this message's role: {detail}.",
        "Use one of those roles. Instructions and results each have a place of their own in every API.",
        rule="unknown_role",
        refused_with=r"\brole\b.{0,40}(unknown variant|Input should|not supported)|(Unexpected|valid|Invalid) role"
        r"|Supported values are: '(system|assistant)'",
    ),
    "system_first": Cause(
        "The first message has the role system, which this API refuses there.",
        "Move its text to the request's own system field.",
        rule="unknown_role",
        refused_with=r"Unexpected role \\?\"system|top-level `?system",
    ),
    "empty_assistant": Cause(
        "This assistant message has neither content nor calls.",
        'Drop the message, or send "" as its content.',
        rule="empty_assistant",
        refused_with=r"content or tool_calls|content': expected a string, got null|missing field `content",
    ),
    "empty_message": Cause(
        "This message has no content.",
        "Drop the message, or give it some text.",
        refused_with=r"must have non-empty content|parts must not be empty|Message object at \S+ is empty"
        r"|content': expected a string, got null|missing field `content|content: Field required",
    ),
    "empty_text": Cause(
        "The text in part {detail} is empty or only white space.",
        "Leave that part out. Beside a call, a message needs no text.",
        refused_with=r"text content blocks must|ContentBlock object at \S+ is blank",
    ),
    "content_type": Cause(
        "This message's content is neither text nor a list of parts.",
        "Serialise it to a string, or put it in a list if it is a part.",
        refused_with=r"Invalid type for '[^']*content'|content should be a string or a list"
        r"|untagged enum|should be a valid list",
    ),
    "part_type": Cause(
        "The provider refuses a part of this message: {detail}.",
        "Write that part with a type that this API takes in this role. Parts differ from one API to the next.",
        refused_with=_BAD_PART + r"|only allowed for messages with role|" + _NO_TYPE,
    ),
    "image_for_text_model": Cause(
        "Part {detail} is an image, and this model takes only text.",
        "Describe the image in text instead, also in earlier messages, or use a model that takes images.",
        refused_with=r"unknown variant `?image_url|untagged enum|invalid type: sequence|not support image",
    ),
    "image_address": Cause(
        "The image_url of part {detail} is not an object with a url.",
        'Write it as {"url": "…"}.',
        refused_with=r"image_url.{0,60}expected an object|Missing required parameter: '[^']*url'",
    ),
    "image_type": Cause(
        "The provider refuses an image's media type: {detail}.",
        "Send it as image/jpeg, image/png, image/gif or image/webp.",
        refused_with=r"media_type",
    ),
    "cache_marks": Cause(
        "The request has {detail} blocks with cache_control, and the limit is 4.",
        "Take cache_control off the earlier messages.",
        refused_with=r"maximum of 4 blocks with cache_control",
    ),
    "empty_tool_calls": Cause(
        "tool_calls is an empty list, which providers refuse.",
        "Leave the key out of a message that makes no calls.",
        rule="empty_tool_calls",
        refused_with=r"tool_calls'?:? (empty array|is too short)|\[\] is too short",
    ),
    "call_without_type": Cause("There is no type on {call}.", "Add its type.", refused_with=_NO_TYPE),
    "flat_call": Cause(
        "The name and arguments of {call} stand beside its id.",
        "Put them in an object under `function`.",
        refused_with=r"missing field `?function|Missing required parameter: '[^']*function'",
    ),
    "foreign_call": Cause(
        "The request holds {call} in the {detail} format, but goes to Chat Completions.",
        "Put it under the message's tool_calls, and its result in a tool message.",
        refused_with=_BAD_PART,
    ),
    "call_in_message": Cause(
        "A message holds {call}, and Responses wants it as an item of its own.",
        "Send it as a function_call item, and its result as a function_call_output item.",
        refused_with=r"Unknown parameter: '[^']*tool_calls'|Invalid type for '[^']*content'",
    ),
    "call_from_user": Cause(
        "A user's message holds {call}.",
        "Give that message the role assistant.",
        refused_with=r"`?tool_use`? blocks can only be in|User messages cannot contain tool",
    ),
    "result_from_assistant": Cause(
        "An assistant's message holds a result.",
        "Give that message the role user.",
        refused_with=r"`?tool_result`? blocks can only be in",
    ),
    "non_string_result": Cause(
        "This result's content is neither a string nor a list of text parts.",
        "Serialise the value to a JSON string before you send it.",
        rule="non_string_result",
        refused_with=r"Invalid type for '[^']*content|content should be a string|invalid type: (map|seq|null)"
        r"|only allowed for messages with role|unknown variant `?image_url|missing field `content|" + _NO_TYPE,
    ),
    "object_result": Cause(
        "This result is neither text nor a list of parts.",
        "Send it as JSON text.",
        refused_with=r"Invalid type for '[^']*output'|tool_result\.content",
    ),
    "result_not_an_object": Cause(
        "This result must be a JSON object.",
        'Wrap the value, as in {"result": …}.',
        refused_with=r"function_response(\.response)?'|Provide a json object",
    ),
    "empty_error_result": Cause(
        "The result in part {detail} is marked as an error, and is empty.",
        "Say in its content what went wrong.",
        refused_with=r"cannot be empty (if|when)",
    ),
    "markup_in_answer": Cause(
        "The text holds tool-call markup, so the model probably meant a call that the server did not parse.",
        "Check the server's chat template and tool-call parser, and never run a call taken from text.",
        rule="markup_in_answer",
        is_refused=False,
    ),
    # Tools and their schemas.
    "chosen_tool": Cause(
        "tool_choice names {detail}, which is not among the tools.",
        "Name a declared tool, or leave tool_choice out.",
        refused_with=r"tool_choice|Tool '[^']*' not found",
    ),
    "no_tool_config": Cause(
        "The messages hold calls or results, but the request has no toolConfig.",
        "Send toolConfig with the tools, even when you want no further call.",
        refused_with=r"toolConfig field must be defined",
    ),
    "too_many_tools": Cause(
        "The request declares too many tools: {detail}.",
        "Send only the tools that this step needs.",
        refused_with=r"'tools': array too long",
    ),
    "tool_name_pattern": Cause(
        "The provider refuses a tool's name: {detail}.",
        "Rename the tool, and its calls in the history.",
        refused_with=_BAD_NAME,
    ),
    "duplicate_tool": Cause(
        "Several tools are named {detail}.",
        "Declare each tool once, and rename any that only share a name.",
        refused_with=r"names must be unique|already defined|Duplicate function declaration",
    ),
    "tool_without_type": Cause("There is no type on {detail}.", 'Add "type": "function".', refused_with=_NO_TYPE),
    "flat_tool": Cause(
        "There is no name under `function` in {detail}.",
        "Put its name, description and parameters under `function`, as Chat Completions wants them.",
        refused_with=r"missing field `?(function|name)|Missing required parameter: '[^']*(function|name)'",
    ),
    "nested_tool": Cause(
        "There is no name beside the type of {detail}.",
        "Put its name, description and parameters beside its type, as Responses wants them.",
        refused_with=r"missing field `?name|Missing required parameter: '[^']*name'",
    ),
    "no_input_schema": Cause(
        "There is no input_schema in {detail}.",
        "Write the tool as a name, a description and an input_schema.",
        refused_with=r"(input_schema|name): Field required|Input tag 'function'",
    ),
    "empty_description": Cause(
        "The description of {detail} is empty.",
        "Write one, or leave the key out.",
        refused_with=r"toolSpec\.description",
    ),
    "schema_root": Cause(
        'The schema of {detail} does not have the type "object".',
        'Add "type": "object". A tool without arguments takes {"type": "object", "properties": {}}.',
        refused_with=r"must be a JSON Schema of|schema\.type:|json\.type must be|must have type 'object'",
    ),
    "schema_top_level": Cause(
        "The provider takes no choice between schemas at the top level: {detail}.",
        "Make it one object with all the properties, or move the choice into a property.",
        refused_with=r"at the top level",
    ),
    "array_without_items": Cause(
        "An array has no items: {detail}.",
        'Add "items" with the schema of its members.',
        refused_with=r"array schema missing items|items: missing field",
    ),
    "invalid_schema": Cause(
        "A tool's schema is not valid JSON Schema: {detail}.",
        "Correct that keyword, or leave it out where it has no value.",
        refused_with=r"is not of type|is not valid under any|JSON schema is invalid",
    ),
    "strict_schema": Cause(
        "A strict tool has an open or optional field: {detail}.",
        'Give every object "additionalProperties": false and require all its properties, or turn strict off.',
        refused_with=r"is required to be supplied",
    ),
    "property_name": Cause(
        "The provider refuses a property's name: {detail}.",
        "Rename it with at most 64 letters, digits, dots, hyphens and underscores.",
        refused_with=r"Property keys should match pattern",
    ),
    "schema_keyword": Cause(
        "Gemini's `parameters` take only part of JSON Schema: {detail}.",
        "Send the schema as parametersJsonSchema instead.",
        refused_with=r"Unknown name .{0,80}function_declarations",
    ),
    # What lint could not check.
    "unread_content": Cause(
        "Lint did not understand {detail}, and it may hold a call or a result.",
        "Look at it yourself, or save it in a format that lint reads: other findings may be wrong or missing.",
        rule="unread_content",
        is_refused=False,
    ),
    "cut_attribute": Cause(
        "A length limit has cut {detail}, so what it held is missing here.",
        "Raise or unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and the collector's own limit, and record it again.",
        rule="unread_content",
        is_refused=False,
    ),
}
