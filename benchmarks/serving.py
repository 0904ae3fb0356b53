"""A bounded load test of `credal-jax serve` on loopback. It reads Linux's `/proc`.

python -m benchmarks.serving --out=FILE.json
"""

import collections
import contextlib
import http.client
import json
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from absl import flags

import credal_jax as cj
from benchmarks import timing
from benchmarks.processes import gigabytes_held, serving
from credal_jax.data.given import as_table
from credal_jax.data.table import Text
from experiments.record import launch

DATA = flags.DEFINE_string("data", "cebab", "A benchmark or a file, whose texts are sent.")
MODEL = flags.DEFINE_string("model", None, "A saved model. By default one is fitted on --data.")
CLIENTS = flags.DEFINE_integer("clients", 32, "Clients, each with one request open.", lower_bound=1)
REQUESTS = flags.DEFINE_integer("requests", 800, "Requests of one text, in all.", lower_bound=8)

_TOLERANCE, _FITTED_ROWS = 1e-3, 2000


def is_same(row: Any, expected: Any) -> bool:
    """`similar` is left out, since rounding can swap two neighbours that are equally near."""
    ours, theirs = (dict(jax.tree.leaves_with_path(x | {"similar": None})) for x in (row, expected))
    return ours.keys() == theirs.keys() and all(
        abs(ours[path] - x) <= _TOLERANCE if isinstance(x, float) else ours[path] == x
        for path, x in theirs.items()
    )


def load_test(
    port: int, pid: int, texts: Sequence[Text], expected: Sequence[Any], clients: int
) -> dict[str, Any]:
    """Each client sends its next text when it has an answer. Memory is read at each quarter."""
    answers: dict[int, bytes] = {}
    seconds, memory = [], {}
    quarters = [len(texts) * part // 4 - 1 for part in (1, 2, 3, 4)]
    waiting = collections.deque(enumerate(texts))

    def client(_: int) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        with contextlib.closing(connection), contextlib.suppress(IndexError):
            while True:
                index, text = waiting.popleft()
                body, sent = json.dumps({"texts": [text]}).encode(), time.perf_counter()
                try:
                    headers = {"Content-Type": "application/json"}
                    connection.request("POST", "/v1/predict", body, headers)
                    answer = (response := connection.getresponse()).read()
                    if response.status == 200:
                        answers[index] = answer
                except (OSError, http.client.HTTPException):
                    connection.close()
                seconds.append(time.perf_counter() - sent)
                if index in quarters:
                    memory[index] = 1e3 * gigabytes_held(pid)

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    elapsed = time.perf_counter() - start
    rows = {index: json.loads(answer)["rows"] for index, answer in answers.items()}
    return {
        "clients": clients,
        "requests": len(texts),
        "texts_per_second": len(answers) / elapsed,
        "median_ms": 1e3 * np.median(seconds),
        "p99_ms": 1e3 * np.quantile(seconds, 0.99),
        "lost": len(texts) - len(answers),
        "wrong": sum(len(x) != 1 or not is_same(x[0], expected[i]) for i, x in rows.items()),
        "megabytes": [memory[index] for index in quarters],
    }


def main() -> None:
    warnings.simplefilter("ignore", cj.CredalWarning)
    table = as_table(DATA.value)
    generator = np.random.default_rng(0)
    # The time does not depend on how well the model has learned.
    some = table.take(generator.permutation(len(table))[:_FITTED_ROWS])
    fitted = cj.load(MODEL.value) if MODEL.value else cj.fit(some, epochs=1, min_steps=0)
    drawn = np.resize(generator.permutation(len(table)), REQUESTS.value)
    texts, few = [table.contents[i] for i in drawn.tolist()], max(8, REQUESTS.value // 10)
    # Both sides have to encode every text, since the cache is empty and stays so.
    with timing.empty_cache() as folder:
        fitted.save(saved := folder / "model")
        model = cj.load(saved)

        def in_bulk() -> list[dict[str, Any]]:
            return [row.to_dict() | {"id": "0"} for row in model.predict(texts)]

        expected = in_bulk()
        with serving(saved) as server:
            load_test(*server, texts, expected, CLIENTS.value)  # It warms up meanwhile.
            results = {
                "alone": load_test(*server, texts[:few], expected, 1),
                "together": load_test(*server, texts, expected, CLIENTS.value),
                "bulk_texts_per_second": len(texts) / timing.timed(in_bulk).seconds,
            }
        timing.report(results | {"cached_files": len(list(folder.glob("features*/*/*")))})


if __name__ == "__main__":
    launch(main)
