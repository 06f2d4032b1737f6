"""An OpenAI-style server on loopback, whose every reply comes from a script."""

import json
import math
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from studies import StudyFolder, write_inputs

from riskfold.systems.hosted.client import HostedModel
from riskfold.systems.hosted.hosts import Host


def completion(content, finish_reason="stop", logprobs=None, **message):
    if isinstance(content, dict):
        content = json.dumps(content)
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return 200, {"choices": [choice | {"logprobs": logprobs}]}


def completion_of_tokens(*tokens):
    """Each token is its text, or a dict from texts to probabilities in which the written one comes first."""

    def entry(text, probability):
        text = text if isinstance(text, bytes) else text.encode()
        return {"token": text.decode(errors="replace"), "bytes": [*text], "logprob": math.log(probability)}

    content = []
    for token in tokens:
        listed = [entry(*item) for item in (token if isinstance(token, dict) else {token: 1}).items()]
        content.append(listed[0] | {"top_logprobs": sorted(listed, key=lambda token: -token["logprob"])})
    text = b"".join(bytes(token["bytes"]) for token in content).decode()
    return completion(text, logprobs={"content": content})


class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        question = request["messages"][0]["content"]
        self.server.questions.append(question)
        self.server.requests.append(request | {"path": self.path, "key": self.headers["Authorization"]})
        status, body = self.server.script(question)
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            if self.server.names_wait:
                self.send_header("Retry-After-Ms", "1")
            self.send_header("Location", f"{self.server.url}/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(script, names_wait=True):
    """`script` takes a question, and gives a status and a body."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Chat) as server:
        server.script, server.questions, server.requests = script, [], []
        server.names_wait = names_wait
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def ask(server, cache, questions=("a",), **settings):
    host = Host(model="m", url=server.url, **settings)
    return dict(HostedModel("lab", host, cache, host.options).ask_all(questions))


def hosted_study(root, url, **host):
    study = StudyFolder.of_workflow(root)
    write_inputs(root, 20)
    config = {"study": "tiny", "codebook": "codebook.yaml", "labelled": "labelled.csv", "folds": {"count": 2}}
    config["hosts"] = {"lab": {"model": "m", "url": url, "key_variable": "LAB_KEY", "concurrency": 1} | host}
    config |= {
        "mixes": {"risk": ["risk"]},
        "systems": {"api": {"kind": "hosted", "host": "lab", "mix": "risk"}},
    }
    study.write("config.yaml", config)
    return study
