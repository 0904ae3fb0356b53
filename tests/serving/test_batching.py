import asyncio

from credal_jax.serving.batching import Batcher


class Panic(BaseException):
    pass


def run(requests, batch_size=4, capacity=100):
    """Each request's rows or error, and the batches that a stand-in for the model was given."""
    batches = []

    def predict(texts):
        batches.append("".join(texts))
        if "!" in texts:
            raise Panic
        return [{"id": str(i), "text": text} for i, text in enumerate(texts)]

    async def together():
        batcher = Batcher(predict, batch_size, capacity)
        answers = await asyncio.gather(*map(batcher.rows, requests), return_exceptions=True)
        assert batcher.queued == 0
        return answers

    return asyncio.run(together()), batches


def rows(texts):
    return [{"id": str(i), "text": text} for i, text in enumerate(texts)]


def test_requests_take_turns_in_a_batch_and_keep_their_own_ids():
    requests = ["abcdef", "X", "", "12"]
    answers, batches = run(requests)
    assert batches == ["aX1b", "2cde", "f"]
    assert answers == list(map(rows, requests))


def test_a_failing_text_fails_its_own_request_alone():
    (first, failed, last), _ = run(["ab", "c!", "d"], batch_size=8)
    assert (first, last) == (rows("ab"), rows("d"))
    assert (failed.status_code, failed.detail) == (500, "The model failed on text 1.")


def test_a_request_that_does_not_fit_is_refused_whole():
    (first, refused, last), batches = run(["abc", "de", "f"], capacity=4)
    assert (first, last) == (rows("abc"), rows("f"))
    assert refused.status_code == 503
    assert batches == ["afbc"]
