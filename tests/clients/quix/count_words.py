"""count_words.py BOOTSTRAP STATE_FOLDER [STALL_AFTER]

A Quix Streams application that adds to each {word, number} in `words` how often its word has come, exactly once, and
sends it to `counts`. After STALL_AFTER rows it prints the last one and stands still, inside that row's transaction.
"""

import itertools
import json
import sys
import threading

from quixstreams import Application, State

Row = dict[str, str | int]


def count(row: Row, state: State) -> Row:
    total = state.get("count", 0) + 1
    state.set("count", total)
    return row | {"count": total}


def main(bootstrap: str, state_folder: str, stall_after: str = "0") -> None:
    rows = itertools.count(1)

    def stall(row: Row) -> None:
        if next(rows) == int(stall_after):
            print(json.dumps(row), flush=True)
            threading.Event().wait()

    app = Application(
        bootstrap,
        consumer_group="counter",
        processing_guarantee="exactly-once",
        auto_offset_reset="earliest",
        state_dir=state_folder,
        commit_every=50,
        commit_interval=0.5,
        consumer_poll_timeout=0.1,
        loglevel="WARNING",
        # With these two, a successor need not wait for a killed instance's session and transaction to time out.
        consumer_extra_config={"group.instance.id": "counter-1"},
        producer_extra_config={"transactional.id": "counter-1"},
    )
    counted = app.dataframe(app.topic("words")).group_by("word").apply(count, stateful=True)
    counted.to_topic(app.topic("counts")).update(stall)
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
