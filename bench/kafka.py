"""Times the refresh of views of a topic of 1 KB JSON events. The broker runs here too, and shares the cores."""

import argparse
import json
import os
import random
import sys
import tempfile
import uuid

from broker import Broker
from rig import literal, mayfly_command, measure, output, parse, print_table

TARGET_RATE = 50_000
PARTITIONS, BATCH_EVENTS, EVENT_BYTES, BAD_SHARE = 8, 500, 1024, 0.001
SCHEMA = {
    "type": "object",
    "required": ["id", "user", "items"],
    "properties": {
        "id": {"type": "integer"},
        "kind": {"enum": ["view", "click", "buy"]},
        "user": {"type": "object", "required": ["id"]},
        "items": {"type": "array", "items": {"type": "object", "required": ["sku", "price"]}},
    },
}
WHOLE = "SELECT kafka_timestamp, json_parse(kafka_value) AS event FROM k.events"
COLUMNS = f"""SELECT event.id::bigint AS id, event.kind::varchar(8) AS kind, event."user".id::int AS user_id,
    event.page::varchar(200) AS page, event.items AS items FROM ({WHOLE})"""
# Each view's definition, and an event's id in it.
VIEWS = {
    "As SUPER": (f"AS {WHOLE}", "event.id::bigint"),
    "As SUPER, with a JSON Schema": (f"JSON SCHEMA {literal(json.dumps(SCHEMA))} AS {WHOLE}", "event.id::bigint"),
    "As five typed columns": (f"AS {COLUMNS}", "id"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    arguments = parse(parser, scale=1, keeps_warehouse=False)
    count, lines, slowest = round(arguments.scale * 1e6), [["View", "Events a second", "CPU, s", "Peak, MB"]], 1e12
    with Broker("events", PARTITIONS) as broker:
        expected = fill(broker, count)
        for name, (definition, key) in VIEWS.items():
            with tempfile.TemporaryDirectory() as folder:
                create = f"CREATE EXTERNAL SCHEMA k FROM KAFKA URI '{broker.uri}'; CREATE MATERIALIZED VIEW v"
                output(mayfly_command(arguments.mayfly, folder, f"{create} {definition}"))
                run = measure(
                    mayfly_command(arguments.mayfly, folder, "REFRESH MATERIALIZED VIEW v"), arguments.timeout
                )
                check = f"SELECT count(*) AS good, sum({key}) AS ids, (SELECT count(*) FROM v_bad_rows) AS bad FROM v"
                (row,) = json.loads(output(mayfly_command(arguments.mayfly, folder, check)))["rows"]
                found = dict(zip(expected, map(int, row), strict=True))
            if found != expected:
                sys.exit(f"{name}: the view has {found}, and should have {expected}")
            lines.append([name, f"{count / run.seconds:,.0f}", f"{run.cpu_seconds:.1f}", f"{run.peak_mb:,.0f}"])
            slowest = min(slowest, count / run.seconds)
    print(f"{count:,} events, {os.cpu_count()} cores")
    print_table(lines)
    print(f"The target of {TARGET_RATE:,} is {'met' if slowest >= TARGET_RATE else 'NOT met'}.")
    sys.exit(slowest < TARGET_RATE)


def fill(broker: Broker, count: int) -> dict[str, int]:
    """Some events are cut short, and so are not JSON. Returns what a view should then hold."""
    dice, totals = random.Random(1), {"good": 0, "ids": 0, "bad": 0}
    words = [dice.randbytes(dice.randint(2, 4)).hex() for _ in range(5000)]
    for first in range(0, count, BATCH_EVENTS):
        values = []
        for number in range(first, min(first + BATCH_EVENTS, count)):
            is_good = dice.random() >= BAD_SHARE
            values.append(event(dice, words, number)[: None if is_good else -1])
            totals["good" if is_good else "bad"] += 1
            totals["ids"] += number * is_good
        broker.partitions[first // BATCH_EVENTS % PARTITIONS].add(values, first)
    return totals


def event(dice: random.Random, words: list[str], number: int) -> bytes:
    fields = {
        "id": number,
        "kind": dice.choice(["view", "click", "buy"]),
        "session": str(uuid.UUID(int=dice.getrandbits(128))),
        "page": "https://shop.example/" + "/".join(dice.choices(words, k=4)),
        "user": {"id": dice.getrandbits(20), "name": dice.choice(words), "member": dice.random() < 0.3},
        "device": {"system": dice.choice(["ios", "android", "linux"]), "width": dice.choice([390, 1280, 1920])},
        "items": [
            {"sku": sku, "price": dice.getrandbits(14) / 100, "quantity": dice.getrandbits(3)}
            for sku in dice.choices(words, k=5)
        ],
        "note": " ".join(dice.choices(words, k=120)),
    }
    return json.dumps(fields, separators=(",", ":")).encode()[: EVENT_BYTES - 2] + b'"}'


if __name__ == "__main__":
    main()
