"""A consumer whose keys have only the policy that the producer generates."""

import json
import os
import socket
import subprocess
import time

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

ROOT = {"AWS_ACCESS_KEY_ID": "minio-test", "AWS_SECRET_ACCESS_KEY": "minio-test"}
PRODUCER, CONSUMER = "s3://producer/warehouse", "s3://consumer/warehouse"
OWN_BUCKET = {"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::consumer", "arn:aws:s3:::consumer/*"]}


def client(service, keys):
    return boto3.client(
        service,
        endpoint_url=os.environ["AWS_ENDPOINT_URL"],
        region_name="us-east-1",
        config=Config(proxies={}),
        **{name.lower(): value for name, value in keys.items()},
    )


def sql(keys, warehouse, script):
    """The last statement's rows, or the error."""
    command = [os.environ["MAYFLY"], "sql", "-w", warehouse, "--format", "json", "-c", script]
    run = subprocess.run(command, env=os.environ | keys, capture_output=True, text=True, check=False)
    return run.stderr or json.loads(run.stdout.splitlines()[-1]).get("rows")


@pytest.fixture(scope="module", autouse=True)
def minio():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    os.environ.update(AWS_ENDPOINT_URL=f"http://{address}", AWS_REGION="us-east-1")
    settings = {"MINIO_ROOT_USER": "minio-test", "MINIO_ROOT_PASSWORD": "minio-test", "HOME": os.getcwd()}
    settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off"}
    with subprocess.Popen(
        [os.environ["MINIO"], "server", "--quiet", f"--address={address}", "objects"], env=settings
    ) as it:
        try:
            deadline = time.monotonic() + 120
            while not has_started():
                assert it.poll() is None and time.monotonic() < deadline, "MinIO did not start"
                time.sleep(0.2)
            for bucket in ("producer", "consumer"):
                client("s3", ROOT).create_bucket(Bucket=bucket)
            yield
        finally:
            it.kill()


def has_started():
    try:
        return bool(client("s3", ROOT).list_buckets())
    except Exception:
        return False


def consumers_keys():
    statements = [json.loads(row[0])["Statement"][0] for row in sql(ROOT, PRODUCER, "show datashare policy s")]
    policy = json.dumps({"Version": "2012-10-17", "Statement": [*statements, OWN_BUCKET]})
    role = {"RoleArn": "arn:minio:iam:::role/consumer", "RoleSessionName": "consumer", "Policy": policy}
    keys = client("sts", ROOT).assume_role(**role)["Credentials"]
    return {
        "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
        "AWS_SESSION_TOKEN": keys["SessionToken"],
    }


def is_allowed(action, **arguments):
    try:
        return action(Bucket="producer", **arguments)
    except ClientError as error:
        assert error.response["Error"]["Code"] == "AccessDenied"
        return None


def test_the_consumer_reads_the_share_live_and_nothing_else():
    [[namespace]] = sql(
        ROOT,
        PRODUCER,
        """create table salaries (hidden_pay int); insert into salaries values (1000);
        create user hidden_user password disable;
        create table t (n int); insert into t values (1), (2), (3);
        create table origin (n int); insert into origin values (50); create table twin clone origin;
        create datashare s; alter datashare s add schema public; alter datashare s add table t, twin;
        select producer_namespace from svv_datashares""",
    )
    keys = consumers_keys()
    query = "select sum(n) from (select n from far.public.t union all select n from far.public.twin)"
    assert sql(keys, CONSUMER, f"create database far from datashare s of namespace '{namespace}'; {query}") == [["56"]]
    sql(ROOT, PRODUCER, "insert into t values (10); delete from t where n = 1; insert into origin values (900)")
    assert sql(keys, CONSUMER, query) == sql(keys, CONSUMER, f"set fanout to 2; {query}") == [["65"]]

    s3, root = client("s3", keys), client("s3", ROOT)
    objects = [it["Key"] for it in root.list_objects_v2(Bucket="producer")["Contents"]]
    readable = {key: got["Body"].read() for key in objects if (got := is_allowed(s3.get_object, Key=key))}
    folders = {key.rpartition("/")[0] for key in readable}
    assert len(folders) == 3, "the share's, t's, and the one from which twin borrows"
    files = [key for key in objects if key.endswith(".parquet")]
    assert (len(files), len([key for key in files if key in readable])) == (5, 3)
    assert not any(word in body for body in readable.values() for word in (b"salaries", b"hidden", b"origin"))
    for key in readable:
        assert not is_allowed(s3.put_object, Key=key, Body=b"") and not is_allowed(s3.delete_object, Key=key)
    assert not is_allowed(s3.list_objects_v2)
    assert sql(keys, PRODUCER, "select * from salaries").startswith("ERROR")

    sql(ROOT, PRODUCER, "alter datashare s remove table t")
    assert "42P01" in sql(keys, CONSUMER, query)
    s3 = client("s3", consumers_keys())
    assert len([key for key in files if is_allowed(s3.get_object, Key=key)]) == 1
