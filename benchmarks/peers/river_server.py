"""River's adaptive random forest behind Starlette and Uvicorn, with `tuner serve`'s JSON.

python -m benchmarks.peers.river_server FOREST.pkl
"""

import gc
import pickle
import sys
from pathlib import Path

from pydantic_core import from_json, to_json
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tuner.server.serve import bind_socket, build_server


def build_application(forest):
    pending = {}

    async def predict_rows(request):
        predictions = []
        for row in from_json(await request.body())["rows"]:
            pending[row_id := row.pop("id")] = row
            probabilities = forest.predict_proba_one(row)
            label = max(probabilities, key=probabilities.get)
            predictions.append({"id": row_id, "prediction": label, "probabilities": probabilities})
        return Response(to_json({"predictions": predictions}), media_type="application/json")

    async def record_feedback(request):
        labels = from_json(await request.body())["labels"]
        for entry in labels:
            forest.learn_one(pending.pop(entry["id"]), entry["label"])
        counts = {"matched": len(labels), "duplicate": 0, "unknown": 0}
        return Response(to_json(counts), media_type="application/json")

    handlers = {"/predict": predict_rows, "/feedback": record_feedback}
    return Starlette(routes=[Route(*route, methods=["POST"]) for route in handlers.items()])


if __name__ == "__main__":
    application = build_application(pickle.loads(Path(sys.argv[1]).read_bytes()))
    gc.freeze()
    with bind_socket("127.0.0.1", 0) as listener:
        print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr)
        build_server(application).run([listener])
