"""The node's resident memory with a large backlog, against the same node and pipeline with none."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import psutil

from benches import peers
from benches.node import Fatwood, Pipeline
from benches.texts import repeated

RECORDS = 1_000_000
# Answered before the first reading, and again with the backlog in place.
ANSWERED = 512
SAMPLE_INTERVAL_S = 0.02
MEGABYTE = 1_000_000


def run(fatwood: Fatwood, texts: Sequence[str], records: int) -> None:
    print(f"Backlog: {records} records, {peers.SENTIMENT_MODEL}")
    answered = min(ANSWERED, max(1, records // 10))
    with fatwood.pipeline(peers.model_folder(peers.SENTIMENT_MODEL)) as pipeline, ThreadPoolExecutor(1) as worker:
        node = psutil.Process(pipeline.pid)
        pipeline.answer(repeated(texts, answered))
        without = node.memory_info().rss

        # Sampled, because the kernel's own high-water mark would remember the loading of the model.
        peak = without
        work = worker.submit(_work_through_backlog, pipeline, texts, records, answered)
        while wait([work], SAMPLE_INTERVAL_S).not_done:
            peak = max(peak, node.memory_info().rss)

        for name, size in [("No backlog", without), (f"Peak, up to a lag of {work.result()}", peak)]:
            print(f"  {name:<48}{size / MEGABYTE:8.1f} MB")
        print(f"  {'Difference':<48}{(peak - without) / MEGABYTE:8.1f} MB")


def _work_through_backlog(pipeline: Pipeline, texts: Sequence[str], records: int, answered: int) -> int:
    """Builds the backlog and waits for fresh answers from it. Gives the lag that it reached."""
    # The pipeline answers while the backlog is built, so a little more goes in than has to be waiting.
    pipeline.produce(repeated(texts, records + records // 50))
    lag = pipeline.lag()
    pipeline.skip_results()
    list(pipeline.consume(answered))
    return lag
