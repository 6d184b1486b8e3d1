"""An operator's workspace: releases with a benchmark on a cluster, and two accounts."""

from support import engines
from support.servers import free_port
from support.workspace import STAND_INS

LAUNCHER = """
    #!/bin/bash
    for node in $IMGBUILD_NODES; do
      if [[ $1 == down ]]; then docker --host "$node" rm --force gate; continue; fi
      docker --host "$node" run --detach --name=gate --network=host "$IMGBUILD_IMAGE" \\
        sh -c "${started:+sleep 600;} exec python3 /server.py good $2"
      started=1
    done
    """
# It asks the image for its score, as a real one would ask the server.
BENCHMARK = """
    #!/bin/bash
    set -e
    fetch='import sys, urllib.request as web; web.urlretrieve(*sys.argv[1:])'
    no_proxy='*' python3 -c "$fetch" "$OPENAI_BASE_URL/models" "$IMGBUILD_REPORTS/models.json"
    for node in $(cat "$(dirname "$0")/../nodes"); do
      if score=$(docker --host "$node" exec gate printenv SCORE 2>/dev/null); then break; fi
    done
    echo "$score" >>"$(dirname "$0")/../runs"
    echo "score: $score"
    """


class Operator:
    def __init__(self, ws, nodes, monkeypatch):
        self.ws, self.nodes, self.monkeypatch = ws, nodes, monkeypatch
        self.hosts = [node.host for node in nodes]
        self.port = free_port()
        self.folder = ws.root.parent
        ws.write("launch", LAUNCHER).chmod(0o755)
        ws.write("benchmark", BENCHMARK).chmod(0o755)
        ws.write("../nodes", "\n".join(self.hosts))
        ws.write("../runs", "")
        ws.write("versions/server.py", (STAND_INS / "server.py").read_bytes())
        ws.write("fleet.yaml", {"prod": self.hosts})

    def release(self, name, score, nodes=("prod",), **limit):
        cluster = {
            "nodes": list(nodes),
            "start": f"./launch up {self.port}",
            "stop": "./launch down",
            "url": f"http://{{head}}:{self.port}",
        }
        gate = {"probe": "serving", "cluster": cluster, "on_host": True}
        gate |= {"args": {"evaluation": "./benchmark"}, "scores": {"score": limit} if limit else {}}
        self.ws.release(
            name,
            base=engines.PYTHON_BASE,
            files={"/server.py": "server.py"},
            env={"SCORE": score},
            gates={"identity": None, "glm": gate},
        )

    def use_store(self, name):
        self.monkeypatch.setenv("IMGBUILD_STORE", str(self.folder / name))

    @property
    def runs(self):
        """The score of each run of the benchmark."""
        return [int(score) for score in self.ws.read("../runs").split()]

    def releases_of(self, tag, *more):
        """The release that has a tag on each node, and on `more` engines."""
        images = (engine.inspect(f"{self.ws.name}:{tag}") for engine in (*self.nodes, *more))
        return [image and image["Config"]["Labels"]["imgbuild.release"] for image in images]
