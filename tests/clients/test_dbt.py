"""Builds the project in dbt/ twice with four threads, changing its seeds in between."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import redshift_connector

# One batch for each day up to the last order's.
DAYS = ["--event-time-start", "2024-03-01", "--event-time-end", "2024-03-04"]


@pytest.fixture
def cursor():
    place = {"host": os.environ["PGHOST"], "port": int(os.environ["PGPORT"]), "database": "dev"}
    with redshift_connector.connect(**place, user="admin", password=os.environ["PGPASSWORD"]) as connection:
        connection.autocommit = True
        connection.cursor().execute("drop schema if exists shop cascade")
        yield connection.cursor()


def lines(cursor, sql):
    return ["|".join(map(str, row)) for row in cursor.execute(sql).fetchall()]


def dbt(project, target, *arguments):
    command = [Path(sys.executable).with_name("dbt"), *arguments, "--target", target, "--no-version-check"]
    run = subprocess.run(command, cwd=project, env=os.environ | {"DO_NOT_TRACK": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.mark.parametrize("target", ["plain", "modern"])
def test_a_project_is_built_twice_and_documented(cursor, tmp_path, target):
    project = shutil.copytree(Path(__file__).with_name("dbt"), tmp_path / "project")
    assert "PASS=20 WARN=0 ERROR=0 SKIP=0" in dbt(project, target, "build", *DAYS)
    assert lines(cursor, "select * from shop.spending order by 1") == ["1|110.50|2", "2|4.25|1"]
    assert lines(cursor, "select * from shop.names") == ["Ada & Çelik|2"]
    assert lines(cursor, "select name from shop.order_lines where id = 2") == ["O'Neil, Bo"]

    # Order 2 is corrected and order 4 is new. Ada moves, Çelik leaves, and Bo joins.
    (project / "seeds/orders.csv").write_text(
        "id,buyer_id,placed_at,amount,loaded\n1,1,2024-03-01 09:00:00,10.50,1\n2,2,2024-03-01 17:30:00,5.00,2\n"
        "3,1,2024-03-02 08:15:00,100.00,1\n4,2,2024-03-03 23:59:59,200.00,2\n"
    )
    (project / "seeds/buyers.csv").write_text("id,name,city,is_member\n1,Ada,Rome,true\n2,Bo,Lima,true\n")
    assert "PASS=20 WARN=0 ERROR=0 SKIP=0" in dbt(project, target, "build", *DAYS)
    check_rows(cursor)
    check_relations(cursor)
    dbt(project, target, "docs", "generate", "--no-compile")
    check_documents(json.loads((project / "target/catalog.json").read_text()))


@pytest.mark.parametrize("target", ["plain", "modern"])
def test_a_materialized_view_is_made_refreshed_altered_and_replaced(cursor, tmp_path, target):
    project = shutil.copytree(Path(__file__).with_name("dbt"), tmp_path / "project")

    def build(config, *arguments):
        (project / "models/totals.sql").write_text(
            f"{{{{ config(materialized='materialized_view', {config}) }}}}\n"
            "select buyer_id, sum(amount) as total from {{ ref('orders') }} group by 1"
        )
        dbt(project, target, "run", "--select", "totals", *arguments)
        return lines(cursor, "select autorefresh, last_refresh_type, is_stale from svv_mv_info")

    dbt(project, target, "seed")
    assert build("sort='buyer_id', dist='buyer_id'") == ["f|recompute|f"]
    cursor.execute("delete from shop.orders where id = 3")
    assert build("sort='buyer_id', dist='buyer_id'") == ["f|incremental|f"]
    assert lines(cursor, "select * from shop.totals order by 1") == ["1|10.50", "2|4.25"]
    assert build("sort='buyer_id', dist='buyer_id', auto_refresh=true") == ["t|incremental|f"]
    assert build("sort='total'") == ["f|recompute|f"]
    assert lines(cursor, "select diststyle, sortkey1 from svv_table_info where \"table\" = 'totals'") == ["EVEN|total"]


def check_rows(cursor):
    expected = {
        "select * from shop.by_append order by 1, 2": ["1|10.50", "2|4.25", "2|5.00", "3|100.00", "4|200.00"],
        "select id, amount, state from shop.by_delete_insert order by 1": [
            "1|10.50|new",
            "2|5.00|again",
            "3|100.00|new",
            "4|200.00|again",
        ],
        "select * from shop.by_merge order by 1": ["1|10.50|None", "2|5.00|2", "3|100.00|None", "4|200.00|2"],
        "select id, amount from shop.by_microbatch order by 1": ["1|10.50", "2|5.00", "3|100.00", "4|200.00"],
        "select * from shop.best_member": ["Bo"],
        "select * from shop.names": ["Ada & Bo|2"],
        "select id, city, dbt_valid_to is null from shop.buyer_history order by 1, 3": [
            "1|Oslo|False",
            "1|Rome|True",
            "2|Lima|True",
            "3|None|False",
        ],
    }
    assert {sql: lines(cursor, sql) for sql in expected} == expected


def check_relations(cursor):
    """Nothing that dbt made on the way is left."""
    kinds = (
        "select listagg(table_name, ' ') within group (order by table_name) from svv_tables where table_schema = 'shop'"
    )
    assert lines(cursor, f"{kinds} group by table_type order by table_type") == [
        "buyer_history buyers by_append by_delete_insert by_merge by_microbatch members orders spending",
        "best_member increments member_spending names order_lines",
    ]
    keys = "select pg_get_constraintdef(oid) from pg_constraint where conrelid = 'shop.members'::regclass"
    assert lines(cursor, keys) == ["PRIMARY KEY (id)"]


def check_documents(catalog):
    assert not catalog["errors"]
    nodes = {node["metadata"]["name"]: node for node in catalog["nodes"].values()}
    assert len(nodes) == 15
    described = {name: [nodes[name]["metadata"][key] for key in ["type", "comment", "owner"]] for name in nodes}
    assert described["spending"] == ["BASE TABLE", "Each buyer's total", "admin"]
    assert described["order_lines"] == ["VIEW", "Orders with names", "admin"]
    assert described["names"][0] == "LATE BINDING VIEW"
    assert list(nodes["names"]["columns"]) == ["names", "members"]
    total = nodes["spending"]["columns"]["total"]
    assert (total["type"], total["index"], total["comment"]) == ("numeric(38,2)", 2, "With tax; in €")
    assert nodes["order_lines"]["columns"]["name"]["comment"] == "The buyer"
    stats = {name: stat["value"] for name, stat in nodes["spending"]["stats"].items()}
    assert (stats["diststyle"], stats["sortkey1"], stats["rows"]) == ("KEY(buyer_id)", "total", 2)
