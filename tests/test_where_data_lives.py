"""Databases and S3. Every server is on loopback, and S3 is given its keys and endpoint."""

import contextlib
import os
import socket
import sqlite3
import traceback
import uuid

import duckdb
import numpy as np
import polars as pl
import pytest
import sqlalchemy
from distributed import Client
from numpy.testing import assert_allclose

import farflung
from farflung.io import database
from farflung.io.batch import Reading
from farflung.io.places import parts_at

random = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        "id": [f"P{number:03}" for number in range(300)],
        "amount": random.lognormal(3, 1, 300).round(3),
        "shop": random.choice(["a", "b", "100%"], 300),
    }
)
EXPECTED = farflung.detect(FRAME)
QUERY = "select * from pay where shop like '%' order by id"
# Each names an empty database on this machine, with a password, in which the tests may make tables.
SERVERS = {"postgresql": "FARFLUNG_TEST_POSTGRESQL", "mysql": "FARFLUNG_TEST_MYSQL"}


@pytest.fixture(params=["sqlite", "duckdb", *SERVERS])
def place(request, tmp_path):
    """A database whose only table is `pay`."""
    making = "create table pay (id varchar(9), amount {}, shop varchar(9))"
    if request.param not in SERVERS:
        connect = sqlite3.connect if request.param == "sqlite" else duckdb.connect
        with contextlib.closing(connect(path := tmp_path / "shop #1.db")) as connection:
            connection.execute(making.format("double"))
            connection.executemany("insert into pay values (?, ?, ?)", FRAME.rows())
            connection.commit()
        yield str(path)
        return
    if not (url := os.environ.get(SERVERS[request.param])):
        pytest.skip(f"{SERVERS[request.param]} names no server")
    engine = sqlalchemy.create_engine(sqlalchemy.make_url(url).set(drivername=database._SERVERS[request.param][0]))
    with engine.begin() as connection:
        connection.exec_driver_sql(making.format("numeric(9, 3)"))
        connection.execute(sqlalchemy.text("insert into pay values (:id, :amount, :shop)"), FRAME.to_dicts())
    yield url
    with engine.begin() as connection:
        connection.exec_driver_sql("drop table pay")
    engine.dispose()


@pytest.fixture(scope="module")
def cluster():
    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        yield client.scheduler.address


def test_a_query_gives_what_its_frame_would(place, cluster, monkeypatch):
    assert farflung.detect(place).equals(EXPECTED)
    monkeypatch.setattr(database, "_CELLS_A_FETCH", 200)
    assert farflung.detect(place, query=QUERY).equals(EXPECTED)
    assert farflung.detect(place, query=QUERY, cluster=cluster).equals(EXPECTED)


def test_a_query_runs_once_though_the_table_is_gone_through_thrice(place, monkeypatch):
    monkeypatch.setattr("farflung.io.source._KEPT_BYTES", 0)
    shuffled = "select * from pay order by " + ("rand()" if place.startswith("mysql") else "random()")
    assert farflung.detect(place, query=shuffled)["id", "amount"].equals(EXPECTED["id", "amount"])


@pytest.mark.filterwarnings("ignore:Previous unbuffered result")
def test_rows_arrive_in_batches(place):
    """The whole result has 24 billion rows."""
    query = "select a.amount from pay a, pay b, pay c, pay d, (select 1 union select 2 union select 3) e"
    if place.startswith("mysql"):
        query += " limit 2000000"  # its driver reads to the end before it closes
    with contextlib.closing(parts_at(place, Reading(query=query))[0].batches()) as batches:
        assert 0 < len(next(batches).cells) < 3_000_000


@pytest.mark.parametrize(
    "query",
    [
        "delete from pay",
        "drop table pay",
        "delete from pay returning *",
        "with gone as (delete from pay returning *) select * from gone",
        "select 1; delete from pay",
        "select 1; commit; set transaction read write; delete from pay; commit",
        "select * into other from pay",
        "vacuum into '{}'",
        "attach '{}' as other",
        "copy pay to '{}'",
    ],
)
def test_a_query_cannot_change_anything(place, query, tmp_path):
    with pytest.raises(farflung.InputError, match=r"only reads|the database says"):
        farflung.detect(place, query=query.format(tmp_path / "made"))
    assert farflung.detect(place).equals(EXPECTED) and not (tmp_path / "made").exists()


def test_a_database_file_with_several_tables_lists_them(tmp_path, run):
    for name, connect in (("a.sqlite", sqlite3.connect), ("a.duckdb", duckdb.connect)):
        with contextlib.closing(connect(tmp_path / name)) as connection:
            connection.execute('create table "my orders" as select 1.5 x union select 2.5 union select 9.5')
            connection.execute("create table shops (name text)")
        assert "the tables 'my orders', 'shops'; say what to read with --query" in run("detect", name).err
        url = f"{name[2:]}:///{tmp_path / name}"
        assert float(farflung.detect(url, 1, 1, sheet="my orders")["x"][0]) == 9.5
    with pytest.raises(farflung.InputError, match="will not be overwritten"):
        farflung.detect(url, sheet="my orders", report=tmp_path / name)
    FRAME.write_csv(tmp_path / "t.csv")
    with pytest.raises(farflung.InputError, match="`query` needs"):
        farflung.detect(tmp_path / "t.csv", query="select 1")


@pytest.mark.parametrize("place", ["postgresql"], indirect=True)
def test_postgresql_s_own_types_and_functions(place):
    id = uuid.uuid4()
    query = f"""select '{id}'::uuid, timestamptz '2024-01-02 03:04+09' as at, interval '90 s' as wait, true as ok,
        12345678901234567890123::numeric as big, '{{"a": 1}}'::jsonb as extra, '\\xe179'::bytea as hash"""
    row = next(parts_at(place, Reading(query=query))[0].batches()).cells.row(0)
    assert row[:1] + row[2:] == (str(id), 90, "true", "12345678901234567890123", '{"a": 1}', "e179")
    assert pl.Series([row[1]]).str.to_datetime(time_zone="UTC").dt.hour().item() == 18
    with pytest.raises(farflung.InputError, match="read-only transaction"):
        farflung.detect(place, query="select * from pay for update")


@pytest.mark.parametrize("place", SERVERS, indirect=True)
def test_the_password_reaches_no_model_report_or_message(place, run, tmp_path):
    password = sqlalchemy.make_url(place).password
    runs = [
        run("detect", place, "--query", QUERY, "--report", "r.html"),
        run("fit", place, "-o", "m"),
        run("predict", "m", place, "--cluster", "local", "--jobs", 1),
        run("detect", place, "--query", "select nothing from nowhere"),
        run("detect", place.replace(password, password + "x")),
    ]
    farflung.detect(place, report=tmp_path / "p.html")
    assert [done.status for done in runs] == [0, 0, 0, 1, 1] and len(runs[2].rows) == 300
    assert not any(password in done.err + done.out for done in runs)
    assert not any(password.encode() in path.read_bytes() for path in tmp_path.iterdir())
    assert ":***@127.0.0.1" in (tmp_path / "r.html").read_text()


def test_the_password_is_in_no_error(run):
    with socket.socket() as closed:  # bound, so that no other program has the port
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        urls = [f"postgresql://ann:{secret}@{host}/db" for secret in ("s3cret", "x@s3cret", "s3cret/ x", "s3cret%40")]
        urls += [f"postgresql://ann@{host}/db?password=s3cret", f"oracle://ann:s3cret@{host}"]
        for url in urls:
            with pytest.raises(farflung.InputError) as raised:
                farflung.detect(url)
            assert "s3cret" not in "".join(traceback.format_exception(raised.value))
        for arguments in (["detect", urls[0]], ["predict", urls[0], "-"], ["detect", "t.csv", urls[0]]):
            failed = run(*arguments)
            assert failed.status and "s3cret" not in failed.err and "***" in failed.err


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    import boto3
    from moto.server import ThreadedMotoServer

    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
    settings |= {"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint := f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    client = boto3.client("s3", endpoint_url=endpoint, aws_access_key_id="test", aws_secret_access_key="test")
    client.create_bucket(Bucket="data")

    def put(key, write):
        write(tmp_path / "object")
        client.put_object(Bucket="data", Key=key, Body=(tmp_path / "object").read_bytes())

    yield put
    server.stop()


def test_s3(bucket, run):
    for key, write in (("t.csv", FRAME.write_csv), ("t.xlsx", FRAME.write_excel), ("t.arrow", FRAME.write_ipc)):
        bucket(f"one file/{key}", write)
        assert farflung.detect(f"s3://data/one file/{key}")["id", "score"].equals(EXPECTED["id", "score"])
    for (shop,), part in FRAME.group_by("shop"):
        bucket(f"lake/shop={shop.replace('%', '%25')}/0.parquet", part.drop("shop").write_parquet)
    bucket("lake/_SUCCESS", lambda path: path.write_text("done"))
    assert_allclose(farflung.detect("s3://data/lake/")["score"], EXPECTED["score"])
    assert len(farflung.fit("s3://data/lake/shop=[ab]/*.parquet").scores_) == FRAME["shop"].is_in(["a", "b"]).sum()
    assert (
        run("detect", "s3://data/lake", "--cluster", "local", "--jobs", 1).rows == run("detect", "s3://data/lake").rows
    )
    for absent in ("s3://data/absent.csv", "s3://no-bucket/t.csv"):
        with pytest.raises(farflung.InputError, match="no such object"):
            farflung.detect(absent)
