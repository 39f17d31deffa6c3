"""Checks a node with OpenAI's Python package: `driver.py URL KEY SCENARIO...`.

The node has the manifest in tests/it/ways/openai/mod.rs, and KEY is an admin's. It prints each scenario that passed.
For `every_node`, URL is a list with commas.
"""

import json
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Literal

import openai
from openai.types import Completion, CreateEmbeddingResponse, Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel

URLS, KEY, *SCENARIOS = sys.argv[1:]
URL = URLS.split(",")[0]
client = openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY)
admin = client.with_options(base_url=f"{URL}/api")

HELLO = [{"role": "user", "content": "Do you sell spokes?"}]
GENERATORS = ["chat", "tiny"]
# One letter again and again, for far longer than any test.
ENDLESS = {"model": "tiny", "messages": HELLO, "max_tokens": 500_000, "logit_bias": {"65": 100}, "stream": True}


class Ticket(BaseModel):
    team: Literal["billing", "repairs"]
    urgent: bool


def conforms(answer: BaseModel, kind: type[BaseModel]) -> BaseModel:
    """The client takes whatever it is sent, so this holds an answer to the client's own types."""
    return kind.model_validate(answer.to_dict())


@contextmanager
def raises(kind: type[openai.APIError], code: str, advice: str = "") -> Iterator[SimpleNamespace]:
    caught = SimpleNamespace()
    try:
        yield caught
    except kind as error:
        assert error.code == code and advice in error.message, error
        caught.error = error
    else:
        raise AssertionError(f"no {kind.__name__} with the code {code}")


def records(topic: str) -> list[dict]:
    return admin.get(f"/topics/{topic}/records?limit=500", cast_to=object)["records"]


def result(topic: str, result_id: str) -> dict:
    [record] = [it for it in records(topic) if f'"{result_id}"' in it["value"]["text"]]
    return record


def models() -> None:
    listed = {it.id: conforms(it, Model) for it in client.models.list()}
    assert {"chat", "tiny", "embed", "embedder", "models/twin", "twin"} <= listed.keys(), listed
    assert (listed["chat"].kind, listed["chat"].task) == ("pipeline", "generate")
    assert client.models.retrieve("models/twin").kind == "model"
    with raises(openai.NotFoundError, "model_not_found", "chta"):
        client.models.retrieve("chta")


def chat() -> None:
    request = {"messages": HELLO, "max_tokens": 12, "temperature": 1, "seed": 7, "n": 3}
    request |= {"logprobs": True, "top_logprobs": 2}
    texts = []
    for model in GENERATORS:
        whole = conforms(client.chat.completions.create(model=model, **request), ChatCompletion)
        assert whole.model == model and [it.index for it in whole.choices] == [0, 1, 2]
        tokens = [token for choice in whole.choices for token in choice.logprobs.content]
        assert tokens and all(it.logprob <= 0 and len(it.top_logprobs) == 2 for it in tokens)
        assert whole.usage.total_tokens == whole.usage.prompt_tokens + whole.usage.completion_tokens > 12
        texts.append([it.message.content for it in whole.choices])

        with client.chat.completions.stream(model=model, stream_options={"include_usage": True}, **request) as stream:
            chunks = [conforms(it.chunk, ChatCompletionChunk) for it in stream if it.type == "chunk"]
            # `get_final_completion` raises on any answer that is cut short.
            joined = stream.current_completion_snapshot
        assert len({it.id for it in chunks}) == 1 and chunks[-1].choices == []
        assert (joined.usage, joined.system_fingerprint) == (whole.usage, whole.system_fingerprint)
        for streamed, choice in zip(joined.choices, whole.choices, strict=True):
            assert (streamed.message.content, streamed.finish_reason) == (choice.message.content, choice.finish_reason)
            assert streamed.logprobs.content == choice.logprobs.content
        # Programs that do not ask for the usage count on a choice in every chunk.
        assert all(it.choices for it in client.chat.completions.create(model=model, stream=True, **request))
    assert texts[0] == texts[1] and len(set(texts[0])) == 3, texts


def kept() -> None:
    before = len(records("questions"))
    client.chat.completions.create(model="tiny", messages=HELLO, max_tokens=2)
    assert len(records("questions")) == before

    headers = {"Fatwood-Key": "ann", "Fatwood-Header-Tenant": "gold", "Fatwood-Priority": "5"}
    answer = client.chat.completions.create(model="chat", messages=HELLO, max_tokens=4, extra_headers=headers)
    record = result("answers", answer.id)
    assert json.loads(record["value"]["text"])["text"] == answer.choices[0].message.content
    given = {it["name"]: it["value"]["text"] for it in record["headers"]}
    assert given.items() >= {"tenant": "gold", "fatwood.priority": "5", "fatwood.id": answer._request_id}.items()
    assert record["key"]["text"] == "ann"
    assert client.post("/feedback", body={"id": answer.id, "score": 1}, cast_to=object) == {"accepted": 1}

    answer = client.chat.completions.create(model="faq", messages=[], extra_body={"question": "Spokes?"})
    assert (
        json.loads(result("replies", answer.id)["value"]["text"])["request"]["messages"][0]["content"] == "Q: Spokes?"
    )
    with raises(openai.BadRequestError, "invalid", "leave it empty"):
        client.chat.completions.create(model="faq", messages=HELLO)


def structured() -> None:
    for model in GENERATORS:
        request = {"model": model, "messages": HELLO, "response_format": Ticket}
        parsed = client.chat.completions.parse(**request).choices[0].message.parsed
        with client.chat.completions.stream(**request) as stream:
            assert stream.get_final_completion().choices[0].message.parsed == parsed
        assert isinstance(parsed, Ticket)


def cut() -> None:
    """Of JSON that is cut short, a model gives what there is. A pipeline has only a dead letter."""
    request = {"messages": HELLO, "response_format": Ticket, "max_tokens": 3}
    try:
        client.chat.completions.parse(model="tiny", **request)
    except openai.LengthFinishReasonError as error:
        assert error.completion.choices[0].message.content.lstrip().startswith("{")
    else:
        raise AssertionError("the JSON was not cut")
    for field, limit in [("max_tokens", {}), ("stop", {"max_tokens": 500, "stop": "urgent"})]:
        with raises(openai.BadRequestError, "invalid", "before its JSON") as caught:
            client.chat.completions.parse(model="chat", **request | limit)
        assert caught.error.param == field and caught.error.request_id == caught.error.body["id"]
        assert caught.error.request_id in str(records("chat.dlq"))


def frameworks() -> None:
    """Fields that LangChain, LiteLLM and the like fill in, and that ask for nothing."""
    usual = {"temperature": 0.7, "top_p": 1, "n": 1, "frequency_penalty": 0, "presence_penalty": 0, "logit_bias": {}}
    usual |= {"seed": None, "stop": [], "user": "ann", "stream": False, "max_tokens": 2}
    reply = {"role": "assistant", "content": "Yes", "tool_calls": None, "function_call": None, "annotations": []}
    reply |= {"provider_specific_fields": {"refusal": None}, "reasoning_content": ""}
    for model in GENERATORS:
        assert client.completions.create(model=model, prompt=["a"], best_of=1, echo=False, suffix="", **usual).choices
        request = {"model": model, "modalities": ["text"], "tools": [], "tool_choice": "auto"} | usual
        assert client.chat.completions.create(messages=[*HELLO, reply, *HELLO], **request).choices
        with raises(openai.BadRequestError, "invalid", "reasoning_content"):
            client.chat.completions.create(messages=[*HELLO, reply | {"reasoning_content": "Hm"}, *HELLO], **request)


def tools() -> None:
    for model in GENERATORS:
        request = {"model": model, "tools": [openai.pydantic_function_tool(Ticket, name="file")]}
        forced = request | {"messages": HELLO, "tool_choice": "required", "parallel_tool_calls": False}
        [choice] = conforms(client.chat.completions.create(**forced), ChatCompletion).choices
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None), choice
        with client.chat.completions.stream(**forced) as stream:
            [done] = [it for it in stream if it.type == "tool_calls.function.arguments.done"]
            message = stream.get_final_completion().choices[0].message
        assert done.name == "file" and message.content is None
        assert done.parsed_arguments == Ticket.model_validate_json(choice.message.tool_calls[0].function.arguments)

        def prompt_tokens(said: str, message: BaseModel = message, request: dict = request) -> int:
            history = [*HELLO, message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": said}]
            return client.chat.completions.create(messages=history, max_tokens=2, **request).usage.prompt_tokens

        # The model has a token for each letter, so this shows that it read what the tool said.
        assert prompt_tokens("filed-twice") == prompt_tokens("filed") + len("-twice")


def completions() -> None:
    for model in GENERATORS:
        request = {"model": model, "max_tokens": 6, "temperature": 1, "seed": 7, "n": 2, "logprobs": 2}
        whole = conforms(client.completions.create(prompt=["One", "Two"], **request), Completion)
        texts, ids = [it.text for it in whole.choices], [it.id for it in whole.choices]
        assert texts[2:] == [it.text for it in client.completions.create(prompt="Two", **request).choices]
        assert whole.id == ids[0] == ids[1] != ids[2] == ids[3]
        for it in (choice.logprobs for choice in whole.choices):
            assert len(it.tokens) == len(it.token_logprobs) == len(it.top_logprobs) == len(it.text_offset) > 0
        for prompt, expected in [("One", texts[:2]), (["One", "Two"], texts)]:
            pieces = [it.choices[0] for it in client.completions.create(prompt=prompt, stream=True, **request)]
            assert ["".join(it.text for it in pieces if it.index == at) for at in range(len(expected))] == expected
            assert sum(it.finish_reason is not None for it in pieces) == len(expected)


def embeddings() -> None:
    texts = ["the tin hat", "a cat"]
    for model in ["embed", "embedder"]:
        packed = client.embeddings.create(model=model, input=texts)
        plain = conforms(
            client.embeddings.create(model=model, input=texts, encoding_format="float"), CreateEmbeddingResponse
        )
        alone = client.embeddings.create(model=model, input=texts[1])
        assert packed.data[0].embedding != packed.data[1].embedding == alone.data[0].embedding
        for one, other in zip(packed.data, plain.data, strict=True):
            assert all(math.isclose(a, b, rel_tol=1e-6) for a, b in zip(one.embedding, other.embedding, strict=True))
        assert packed.usage.total_tokens > alone.usage.prompt_tokens > 0
    for item, text in zip(client.embeddings.create(model="embed", input=texts).data, texts, strict=True):
        assert json.loads(result("vectors", item.id)["value"]["text"])["input"]["input"] == text
    many = client.embeddings.create(model="embedder", input=texts * 300).data
    assert [it.index for it in many] == list(range(600)) and many[599].embedding == alone.data[0].embedding

    for item in client.post("/classify", body={"model": "classifier", "input": texts}, cast_to=object)["data"]:
        assert item["probs"] == list(item["scores"].values()) and item["num_classes"] == len(item["probs"])
        assert list(item["scores"]) == ["sales", "repairs", "other"], "the model's order"
        assert item["scores"][item["label"]] == max(item["probs"])


def errors() -> None:
    create = client.chat.completions.create
    with raises(openai.NotFoundError, "model_not_found", "chta"):
        create(model="chta", messages=HELLO)
    with raises(openai.NotFoundError, "unknown_url", "/v1/chat/completions"):
        client.responses.create(model="chat", input="Hello")
    with raises(openai.NotFoundError, "unknown_url", "end the base URL with /v1"):
        client.with_options(base_url=URL).chat.completions.create(model="chat", messages=HELLO)
    with raises(openai.BadRequestError, "invalid", "embed"):
        create(model="embedder", messages=HELLO)
    with raises(openai.BadRequestError, "invalid", "token ids") as caught:
        client.embeddings.create(model="embedder", input=[[1, 2]])
    assert caught.error.param == "input"
    for model in GENERATORS:
        with raises(openai.BadRequestError, "invalid", "audio"):
            create(model=model, messages=HELLO, audio={"voice": "alloy", "format": "wav"})
    for model in ["twin", "models/twin"]:
        with raises(openai.BadRequestError, "context_length_exceeded"):
            create(model=model, messages=HELLO * 20)
        with raises(openai.APIError, "context_length_exceeded"):
            list(create(model=model, messages=HELLO * 20, stream=True))
    with raises(openai.BadRequestError, "content_filter"):
        create(model="twin", messages=HELLO, max_tokens=2)
    with raises(openai.APIStatusError, "too_large", "8 MiB"):
        create(model="chat", messages=[{"role": "user", "content": "x" * (20 << 20)}])
    with raises(openai.BadRequestError, "invalid", "nested"):
        create(model="chat", messages=HELLO, extra_body={"metadata": json.loads("[" * 200 + "]" * 200)})

    # The client repeats a request after a 500 unless it is told not to. This pipeline's server ignores formats.
    with raises(openai.InternalServerError, "model", "not JSON") as caught:
        create(model="sloppy", messages=HELLO, response_format={"type": "json_object"})
    assert len(records("orders")) == 1 and caught.error.request_id in str(records("sloppy.dlq"))


def users() -> None:
    with raises(openai.AuthenticationError, "invalid_api_key"):
        client.with_options(api_key="fw_0_0").models.list()
    admin.post("/users", body={"name": "ann"}, cast_to=object)
    ann = client.with_options(api_key=admin.post("/users/ann/keys", body={}, cast_to=object)["key"], max_retries=0)

    def acls(*rights: tuple[str, str]) -> dict:
        return {
            "acls": [{"principal": "User:ann", "operation": it, "resource": "topic", "name": of} for it, of in rights]
        }

    def ask(model: str, text: str = "Hello") -> None:
        ann.completions.create(model=model, prompt=text, max_tokens=1)

    assert ann.models.list().data == []
    with raises(openai.PermissionDeniedError, "denied", "routes here are only"):
        ann.responses.create(model="chat", input="Hello")
    admin.post("/acls", body=acls(("write", "questions"), ("read", "answers"), ("read", "chat.dlq")), cast_to=object)
    assert [it.id for it in ann.models.list()] == ["chat"]
    ask("chat")
    for model in ["tiny", "embed", "absent"]:
        with raises(openai.PermissionDeniedError, "denied"):
            ask(model)

    admin.post("/acls", body=acls(("write", "fatwood.model.tiny")), cast_to=object)
    stream = ann.chat.completions.create(**ENDLESS)
    next(stream)
    admin.post("/acls/revoke", body=acls(("write", "fatwood.model.tiny")), cast_to=object)
    with raises(openai.APIError, "denied"):
        list(stream)

    # The first request runs so far into debt that the second cannot come late enough.
    admin.put("/users/ann/quota", body={"producer_byte_rate": 1}, cast_to=object)
    ask("chat", "x" * 1000)
    with raises(openai.RateLimitError, "rate_limit_exceeded", "quota") as caught:
        ask("chat")
    assert int(caught.error.response.headers["retry-after"]) > 0


def answer_from(node: openai.OpenAI) -> str:
    """A model that is loading, an election or a runner's move can end a call, so this one asks again."""
    deadline = time.monotonic() + 120
    while True:
        try:
            request = {"messages": HELLO, "max_tokens": 8}
            direct = node.chat.completions.create(model="tiny", **request).choices[0].message.content
            with node.chat.completions.stream(model="chat", **request) as stream:
                answer = stream.until_done().current_completion_snapshot
            assert answer.choices[0].message.content == direct
            assert len(node.embeddings.create(model="embed", input=["a", "b"]).data) == 2
            return answer.id
        except openai.APIError as error:
            if error.code not in ("unavailable", "no_majority") or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def every_node() -> None:
    for url in URLS.split(","):
        print(answer_from(client.with_options(base_url=f"{url}/v1", max_retries=0)))


for scenario in SCENARIOS:
    globals()[scenario]()
    print(scenario)
