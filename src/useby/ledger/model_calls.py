"""Reads the record of a wrapped client's call as a conversation.

Such a record is named for its API. Its arguments hold the endpoint and the request, and its value the response's
body. An error response is the message of its exception. Any other record gives None here.
"""

import json
from contextlib import suppress

from useby.core.ext import codec
from useby.core.ledger import Snapshot, Step
from useby.ledger.shelf import whole
from useby.providers import MALFORMED, Json, ModelApi, api_named
from useby.providers.transcripts import Transcript, gist_of, message_of_error, transcript_of


def transcript_in(record: Snapshot) -> Transcript | None:
    """What was asked and what was said, as far as the record holds them."""
    if (api := _api_of(record)) is None or not (record.arguments or record.value):
        return None
    with suppress(*MALFORMED):
        arguments = _arguments(record)
        value: Json = codec.ANY.decode(record.value) if record.value else {"body": None}
        transcript = transcript_of(api, arguments.get("endpoint", ""), arguments.get("request", {}), value["body"])
        transcript.question = arguments.get("question") or transcript.question  # `semantic=True` sets it apart
        if "broke" in value:
            name, message = value["broke"]
            transcript.problem = f"the reply broke off with {name}: {message}"
        if isinstance(record, Step) and record.raised is not None:
            transcript.problem = _error_response(record.raised.message)
        # An API with no conversation may have been asked for a vector or an image.
        return transcript if api.history_key or transcript.reply else None
    return None


def gist_of_request(record: Snapshot) -> Json | None:
    """What two calls to a model must share to have asked the same."""
    if (api := _api_of(record)) is None or not api.history_key:
        return None
    with suppress(*MALFORMED):
        arguments = _arguments(record)
        return gist_of(api, arguments.get("endpoint", ""), arguments["request"]) | {
            "question": arguments.get("question")
        }
    return None


def setup_of_request(record: Snapshot) -> Json | None:
    """A request without its conversation: the instructions, the tools and the settings."""
    if (api := _api_of(record)) is None or (gist := gist_of_request(record)) is None:
        return None
    history = gist.get(api.history_key)
    messages = [each for each in history if isinstance(each, dict)] if isinstance(history, list) else []
    return gist | {api.history_key: [each for each in messages if each.get("role") in ("system", "developer")]}


def _api_of(record: Snapshot) -> ModelApi | None:
    return api_named(record.name.rpartition(".")[2]) if record.kind == "model" else None


def _arguments(record: Snapshot) -> Json:
    arguments: Json = codec.ANY.decode(whole(record.arguments)) if record.arguments else {}
    return arguments


def _error_response(message: str) -> str | None:
    """None for any other exception, such as a timeout."""
    with suppress(*MALFORMED):
        response = json.loads(message)
        return f"HTTP {response['status']}: {message_of_error(response['body'])}"
    return None
