"""Calls through a node of three that does not have the model. What is unavailable is asked again."""

import json

import tritonclient.grpc as triton
from node import ADDRESS, LETTERS, Stream, eventually, flag, results, strings, texts
from tritonclient.utils import InferenceServerException

SAMPLING = {"temperature": 1.0, "seed": 5, "max_tokens": 10, "logit_bias": json.dumps(LETTERS)}
BODY = json.dumps(SAMPLING | {"messages": [{"role": "user", "content": "a b"}], "logit_bias": LETTERS})
client = triton.InferenceServerClient(ADDRESS)
stream = Stream(client)


def answers_alike() -> bool:
    try:
        answer = client.infer("chat", [texts("a b")], parameters=SAMPLING)
        [text] = strings(answer, "text_output")
        assert text and strings(client.infer("tiny", [texts(BODY, name="value")]), "text_output") == [text]
        for name in ["chat", "tiny"]:
            stream.ask(name, [texts(BODY, name="value"), flag("stream")])
            assert "".join(strings(it, "text_output")[0] for it in stream.answer()) == text
    except InferenceServerException as error:
        assert "UNAVAILABLE" in str(error), error
        return False
    kept = (strings(answer, "id")[0], text)
    eventually("the result in the log", lambda: kept in [(it["id"], it["text"]) for it in results("answers", 2)])
    return True


eventually("the pipeline", lambda: client.is_model_ready("chat"))
eventually("the answers", answers_alike)
client.stop_stream()
