"""What SQLAlchemy and Amazon's driver learn about a schema."""

import os

import pytest
import redshift_connector
import sqlalchemy as sa

DEFINITIONS = [
    "create schema side",
    "create table side.regions (code char(2), zone int, primary key (zone, code))",
    """create table shops (
        id bigint identity(1, 1) primary key,
        name varchar(40) not null default 'new' unique encode zstd,
        rent decimal(9, 2),
        opened timestamptz,
        zone int,
        code char(2),
        foreign key (zone, code) references side.regions
    ) distkey (zone) sortkey (opened, id)""",
    "create view cheap as select id, rent from shops where rent < 10",
    "create view loose as select name, rent from public.shops with no schema binding",
    "comment on table shops is 'where we sell'",
    "comment on column shops.rent is 'a month'",
    "insert into shops (name, rent) values ('corner', 5)",
    "create function f_one (int) returns int stable as $$ select 1 $$ language sql",
]
# This runs in both environments. The Redshift dialect cannot reflect columns with SQLAlchemy 2.1.
if sa.__version__.startswith("2.0."):
    DIALECTS = ["postgresql+psycopg2", "redshift+psycopg2", "redshift+redshift_connector"]
else:
    DIALECTS = ["postgresql+psycopg", "postgresql+psycopg2"]


def connect(**options):
    place = {"host": os.environ["PGHOST"], "port": int(os.environ["PGPORT"]), "database": "dev"}
    return redshift_connector.connect(**place, user="admin", password=os.environ["PGPASSWORD"], **options)


@pytest.fixture(scope="module", autouse=True)
def definitions():
    with connect() as connection:
        for sql in DEFINITIONS:
            connection.cursor().execute(sql)
        connection.commit()


@pytest.fixture(params=DIALECTS)
def engine(request):
    url = sa.URL.create(request.param, "admin", os.environ["PGPASSWORD"], "127.0.0.1", int(os.environ["PGPORT"]), "dev")
    # The Redshift dialect would trust only Amazon's certificates.
    trust = {"sslrootcert": os.environ["SSL_CERT_FILE"]} if request.param == "redshift+psycopg2" else {}
    engine = sa.create_engine(url, connect_args=trust)
    yield engine
    engine.dispose()


def test_the_inspector_lists_names_and_keys(engine):
    inspector = sa.inspect(engine)
    assert inspector.default_schema_name == "public"
    assert inspector.get_schema_names() == ["information_schema", "public", "side"]
    assert (inspector.get_table_names(), inspector.get_table_names("side")) == (["shops"], ["regions"])
    assert sorted(inspector.get_view_names()) == ["cheap", "loose"]
    assert [inspector.has_table(name) for name in ["shops", "regions"]] == [True, False]
    assert inspector.get_view_definition("cheap").startswith("select id, rent from public.shops where")
    assert inspector.get_pk_constraint("regions", "side")["constrained_columns"] == ["zone", "code"]
    assert [key["column_names"] for key in inspector.get_unique_constraints("shops")] == [["name"]]
    assert inspector.get_check_constraints("shops") == []
    with pytest.raises(sa.exc.NoSuchTableError):
        inspector.get_columns("nothing")


def test_reflected_tables_have_their_definitions_and_can_be_queried(engine):
    metadata = sa.MetaData()
    metadata.reflect(engine, views=True)
    shops = metadata.tables["shops"]
    assert [(column.name, column.type.compile(engine.dialect), column.nullable) for column in shops.c][:3] == [
        ("id", "BIGINT", False),
        ("name", "VARCHAR(40)", False),
        ("rent", "NUMERIC(9, 2)", True),
    ]
    assert (shops.comment, shops.c.rent.comment, str(shops.c.name.server_default.arg)) == (
        "where we sell",
        "a month",
        "'new'",
    )
    assert [column.name for column in shops.primary_key] == ["id"]
    assert sorted(key.target_fullname for key in shops.foreign_keys) == ["side.regions.code", "side.regions.zone"]
    with engine.connect() as connection:
        assert connection.execute(sa.select(shops.c.name).join(metadata.tables["cheap"], sa.true())).all() == [
            ("corner",)
        ]
    if engine.name == "redshift":
        options = shops.dialect_options["redshift"]
        assert (options["diststyle"], options["distkey"], options["sortkey"]) == ("KEY", "zone", ("opened", "id"))
        assert (shops.c.name.info["encode"], sorted(metadata.tables["loose"].c.keys())) == ("zstd", ["name", "rent"])


def test_tables_are_created_once_and_dropped(engine):
    metadata = sa.MetaData()
    sa.Table("made", metadata, sa.Column("id", sa.Integer, primary_key=True, autoincrement=False), schema="side")
    metadata.create_all(engine)
    metadata.create_all(engine)
    assert sa.inspect(engine).has_table("made", "side")
    metadata.drop_all(engine)
    assert not sa.inspect(engine).has_table("made", "side")


@pytest.mark.parametrize("one_database", [True, False])
@pytest.mark.parametrize("schema", ["public", None])
def test_the_driver_lists_schemas_tables_columns_and_keys(one_database, schema):
    with connect(database_metadata_current_db_only=one_database) as connection:
        cursor = connection.cursor()
        assert [row[0] for row in cursor.get_catalogs()] == ["dev"]
        assert [row[0] for row in cursor.get_schemas()] == ["information_schema", "pg_catalog", "public", "side"]
        tables = cursor.get_tables(schema_pattern=schema, table_name_pattern="sh_ps")
        assert [row[:5] for row in tables] == [["dev", "public", "shops", "TABLE", "where we sell"]]
        columns = cursor.get_columns(schema_pattern=schema, columnname_pattern="rent")
        # The table, the JDBC type, the precision and the scale.
        found = sorted((row[2], row[4], row[6], row[8]) for row in columns)
        assert found == [("cheap", 2, 9, 2), ("loose", 2, 9, 2), ("shops", 2, 9, 2)]
        assert [row[3:5] for row in cursor.get_primary_keys(schema="side", table="regions")] == [
            ["zone", 1],
            ["code", 2],
        ]
        assert [row[2] for row in cursor.get_procedures(schema_pattern=schema)] == ["f_one"]
