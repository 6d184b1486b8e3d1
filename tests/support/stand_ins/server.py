"""An OpenAI-compatible server that goes wrong in the way that its argument names."""

import json
import math
import os
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MOOD = sys.argv[1]
PORT = int(sys.argv[2]) if sys.argv[2:] else 8000
# As vLLM does, it prefers --api-key to the variable, and logs its arguments.
KEY = sys.argv[-1].removeprefix("--api-key=") if sys.argv[3:] else os.environ.get("VLLM_API_KEY")
REPLIES = {
    "wrong": ({"content": "398"}, "stop"),
    "collapses": ({"content": "The answer " + "is is " * 40}, "length"),
    "cut-off": ({"content": None, "reasoning_content": "Let me see. 19 x 20 is"}, "length"),
    "reasons": ({"content": "", "reasoning": "| --- |" + "-" * 40 + " So it is 399."}, "stop"),
    "never-answers": ({"content": None, "reasoning_content": "Is it 399? No."}, "stop"),
    "never-closes": ({"content": "<think>Is it 399? No."}, "stop"),
    "aborts": ({"content": "399"}, "abort"),
    "nearly": ({"content": "399.5"}, "stop"),
    "changes-its-mind": ({"content": "<think>It is 399.</think>400"}, "stop"),
}
alone = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"data": [{"id": "glm"}]})

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert (asked["temperature"], asked["model"]) == (0, "glm")
        message, finish = REPLIES.get(MOOD, ({"content": "399"}, "stop"))
        if MOOD == "multiplies":
            numbers = re.findall(r"\d+", asked["messages"][-1]["content"])
            message = {"content": str(math.prod(map(int, numbers)))}
        elif MOOD == "crowded" and not alone.acquire(blocking=False):
            message = {"content": "44"}
        elif MOOD == "crowded":
            time.sleep(1)
            alone.release()
        self.answer({"choices": [{"message": message, "finish_reason": finish}]})

    def answer(self, body):
        is_allowed = not KEY or self.headers["Authorization"] == f"Bearer {KEY}"
        self.send_response(200 if is_allowed else 401)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


print("Using the TRITON backend", flush=True)
if KEY:
    print("non-default args:", {"api_key": [KEY]}, flush=True)
if MOOD == "dies":
    sys.exit("CUDA error: no kernel image is available")
if MOOD == "never-ready":
    time.sleep(600)
ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
