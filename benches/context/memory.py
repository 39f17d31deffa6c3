"""How soon the first and the tenth turn of a conversation start, and one that the prefix cache does not help."""

import json
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from benches.cluster.nodes import Node, running
from benches.cluster.report import Report
from benches.server import START_TIMEOUT_S

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONVERSATIONS = 9
RATIO_MAX = 2
QUESTIONS = [
    "I want to ride to work, twelve kilometres each way. What kind of bicycle would suit me?",
    "The road is partly gravel, and there is one steep hill. Which tyres should I choose?",
    "How many gears do I need for that hill, and should they be in the hub or not?",
    "It rains on most days in autumn. What keeps me and my laptop dry on the way?",
    "I will have to park in the street all day. Which lock is worth its weight?",
    "In winter it is dark both ways. How bright should my front and rear lights be?",
    "How often should I clean and oil the chain, if I ride in all weathers?",
    "What should I carry with me, so that I can mend a puncture by the road?",
    "My knees hurt a little after a long ride. Could the saddle be at the wrong height?",
    "Given all that I have told you so far, what should I buy first, and what can wait?",
]

MANIFEST = """
models.chat.source = {source}

[pipelines.talk]
input = "in"
output = "out"
model = "chat"
max_tokens = 48
temperature = 0
memory = {{ turns = 20, ttl = "1d" }}
"""


def run(binary: Path, report: Report, model: str = MODEL) -> None:
    conditions = f"{CONVERSATIONS} conversations of {len(QUESTIONS)} turns, taking turns, streamed over /v1"
    report.begin("Memory", conditions)
    with running(binary, 1, MANIFEST.format(source=json.dumps(model))) as cluster:
        node = cluster.nodes[1]
        _chat(node, "warming", "Hello")
        waits = [[_chat(node, f"{who}", question) for who in range(CONVERSATIONS)] for question in QUESTIONS]
        # The same turns under another system message have no page in common.
        waits.append([_chat(node, f"{who}", QUESTIONS[-1], f"{who}a") for who in range(CONVERSATIONS)])
        # New conversations under a system message that is cached, as they mostly are in use.
        waits.append([_chat(node, f"{who}b", QUESTIONS[1], f"{who}") for who in range(CONVERSATIONS)])
        results = [json.loads(line) for line in node.run("consume", "out", "--exit").splitlines()][1:]

    def describe(turn: int) -> str:
        own = results[turn * CONVERSATIONS : (turn + 1) * CONVERSATIONS]
        tokens = median(result["usage"]["prompt_tokens"] for result in own)
        prompt_ms, prefill_ms = (
            median(result["timing_ms"][stage] for result in own) for stage in ("prompt", "prefill")
        )
        stages = f"{prompt_ms:.0f} ms to recall and tokenise, {prefill_ms:.0f} ms in the model"
        return f"{1000 * median(waits[turn]):.0f} ms for {tokens:.0f} tokens: {stages}"

    first, tenth = 0, len(QUESTIONS) - 1
    report.figure("First token of the first turn, nothing cached", describe(first))
    report.figure("The same with its system message cached", describe(tenth + 2))
    report.figure("First token of the tenth turn", describe(tenth))
    report.figure("One turn later, nothing cached", describe(tenth + 1))
    ratio = median(waits[tenth]) / median(waits[first])
    report.judge("The tenth turn against the first", f"{ratio:.2f} times", f"{RATIO_MAX} times", ratio <= RATIO_MAX)


def _chat(node: Node, key: str, text: str, shop: str | None = None) -> float:
    """The seconds until the first piece of text. Each shop's system message differs from its first page on."""
    system = f"Shop {shop or key}. You answer for a bicycle shop."
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    body = json.dumps({"model": "talk", "messages": messages, "stream": True}).encode()
    with closing(HTTPConnection(node.http, timeout=START_TIMEOUT_S)) as connection:
        connection.connect()
        started, waited = time.perf_counter(), None
        connection.request(
            "POST", "/v1/chat/completions", body, {"content-type": "application/json", "fatwood-key": key}
        )
        response = connection.getresponse()
        for line in response:
            choices = json.loads(line[len("data: ") :]).get("choices") if line.startswith(b"data: {") else None
            if waited is None and choices and choices[0]["delta"].get("content"):
                waited = time.perf_counter() - started
    if waited is None:
        raise RuntimeError(f"a call gave no text, with status {response.status}")
    return waited
