"""serve.py FOLDER PORT

Runs Feast's feature server over an SQLite store in FOLDER, until its input ends. The first run makes the store:
`orders` and `visits` by `user_id`, a whole number, and `stock` by `shop` and `sku`, two strings.
"""

import os
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import uvicorn
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType
from feast.feature_server import get_app
from feast.types import Array, Float64, Int64, String

NOW = datetime.now(UTC)
USER = Entity(name="user", join_keys=["user_id"], value_type=ValueType.INT64)
SHOP = Entity(name="shop", value_type=ValueType.STRING)
SKU = Entity(name="sku", value_type=ValueType.STRING)
VIEWS = {
    "orders": ([USER], {"count": Int64, "mean": Float64, "kinds": Array(String)}),
    "visits": ([USER], {"count": Int64}),
    "stock": ([SHOP, SKU], {"left": Int64}),
}
ROWS = {
    "orders": [
        {"user_id": 1, "count": 3, "mean": 12.5, "kinds": ["tent", "stove"], "time": NOW},
        {"user_id": 2, "count": 2**53 + 1, "mean": None, "kinds": ["{{ rope }}"], "time": NOW},
        # Older than the views' ttl.
        {"user_id": 3, "count": 9, "mean": 1.0, "kinds": ["map"], "time": NOW - timedelta(days=30)},
    ],
    "visits": [{"user_id": 1, "count": 40, "time": NOW}],
    "stock": [{"shop": "north", "sku": "7", "left": 5, "time": NOW}],
}


def fill(store: FeatureStore, folder: Path) -> None:
    views = []
    for name, (entities, features) in VIEWS.items():
        keys = [Field(name=it.join_key, dtype=Int64 if it is USER else String) for it in entities]
        schema = keys + [Field(name=feature, dtype=kind) for feature, kind in features.items()]
        path = folder / f"{name}.parquet"
        pd.DataFrame(ROWS[name]).to_parquet(path)
        source = FileSource(name=name, path=str(path), timestamp_field="time")
        views.append(FeatureView(name=name, entities=entities, schema=schema, source=source, ttl=timedelta(days=7)))
    store.apply([USER, SHOP, SKU, *views])
    for name, rows in ROWS.items():
        store.write_to_online_store(name, pd.DataFrame(rows))


def end_with_input() -> None:
    sys.stdin.read()
    os._exit(0)


def main(folder: Path, port: int) -> None:
    threading.Thread(target=end_with_input, daemon=True).start()
    registry, online = folder / "registry.db", {"type": "sqlite", "path": str(folder / "online.db")}
    is_new = not registry.exists()
    config = RepoConfig(project="shop", provider="local", registry=str(registry), online_store=online, repo_path=folder)
    store = FeatureStore(config=config)
    if is_new:
        fill(store, folder)
    # The application that `feast serve` runs, without gunicorn's workers, which would outlive a kill.
    uvicorn.run(get_app(store), host="127.0.0.1", port=port, log_level="critical")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
