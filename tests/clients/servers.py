"""The servers that tests start on loopback, and the command line."""

import json
import os
import pwd
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pymysql
import pytest

PASSWORD = "Pa'ss\\word1"
SECRET = json.dumps({"username": "reader", "password": PASSWORD})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(look):
    deadline = time.monotonic() + 120
    while not (found := look()):
        assert time.monotonic() < deadline, "it has not happened"
        time.sleep(0.1)
    return found


def connected(process, connect):
    def attempt():
        assert process.poll() is None, "the server has ended"
        try:
            return connect()
        except (psycopg.OperationalError, pymysql.OperationalError):
            return None

    return eventually(attempt)


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def home():
    """A folder for a database, with `ca.pem`, and `cert.pem` and `key.pem` for 127.0.0.1. No database runs as root."""
    with tempfile.TemporaryDirectory() as name:
        folder, user = Path(name), pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
        os.chown(folder, user.pw_uid, -1)
        options = {"cwd": folder, "user": user.pw_uid, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        make = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
        subprocess.run(f"{make} -subj /CN=ca -keyout ca.key -out ca.pem".split(), check=True, **options)
        own = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key"
        subprocess.run(f"{make} -subj /CN=own {own} -keyout key.pem -out cert.pem".split(), check=True, **options)
        yield folder, options


@contextmanager
def postgres():
    """Gives a superuser's connection, the port and the CA. The user `reader` may read every table."""
    with home() as (folder, options):
        programs, port = Path(os.environ["POSTGRES"]), free_port()
        made = [programs / "initdb", "-D", "data", "-U", "postgres", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync"]
        subprocess.run(made, check=True, **options)
        rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (folder / "data/pg_hba.conf").write_text(rules)
        settings = ["fsync=off", "ssl=on", "ssl_cert_file=../cert.pem", "ssl_key_file=../key.pem"]
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with running([*command, *(f"--{it}" for it in settings)], **options) as process:
            address = f"host=127.0.0.1 port={port} user=postgres dbname=postgres"
            with connected(process, lambda: psycopg.connect(address, autocommit=True)) as link:
                link.execute(f"create user reader password $${PASSWORD}$$ in role pg_read_all_data")
                yield link, port, (folder / "ca.pem").read_text()


@contextmanager
def mariadb():
    """The same, for the database `shop`."""
    with home() as (folder, options):
        port, own = free_port(), ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M"]
        subprocess.run(["mariadb-install-db", *own, "--auth-root-authentication-method=normal"], check=True, **options)
        own += [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket"]
        own += [f"--ssl-cert={folder}/cert.pem", f"--ssl-key={folder}/key.pem"]
        with running([os.environ["MARIADB"], *own], **options) as process:
            address = {"host": "127.0.0.1", "port": port, "user": "root", "autocommit": True, "ssl_disabled": True}
            with connected(process, lambda: pymysql.connect(**address)) as link:
                cursor = link.cursor()
                cursor.execute("create database shop character set utf8mb4")
                cursor.execute("use shop")
                cursor.execute("grant select on shop.* to reader@localhost identified by %s", [PASSWORD])
                yield cursor, port, (folder / "ca.pem").read_text()


class Mayfly:
    """A server over a new folder."""

    def __init__(self, folder, variables, process):
        self.folder, self.variables, lines = folder, variables, {}
        while not (line := process.stdout.readline()).startswith("Ready"):
            assert line, "the server has ended"
            lines[line.split(":")[0]] = line.split(":")[-1].strip()
        self.address = {"host": "127.0.0.1", "port": lines["Postgres port"], "dbname": "dev", "autocommit": True}
        self.http_port = int(lines["HTTP port"])
        self.link = psycopg.connect(user="admin", password=lines["Password"], **self.address)

    def rows(self, sql):
        cursor = self.link.execute(sql)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description else None

    def fails(self, sql, state, *parts):
        with pytest.raises(psycopg.Error) as raised:
            self.link.execute(sql)
        message = str(raised.value)
        assert raised.value.sqlstate == state and all(part in message for part in parts), (
            raised.value.sqlstate,
            message,
        )
        return message

    @contextmanager
    def acting_as(self, user):
        self.rows(f"set session authorization {user}")
        try:
            yield
        finally:
            self.rows("reset session authorization")

    def process(self, sql):
        """Another one on the same folder."""
        command = [os.environ["MAYFLY"], "sql", "-w", self.folder, "-c", sql]
        return subprocess.Popen(
            command, env=self.variables, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )


@contextmanager
def mayfly(**variables):
    with tempfile.TemporaryDirectory() as folder:
        command = [os.environ["MAYFLY"], "serve", "-w", f"{folder}/warehouse", "--pg-port", "0", "--http-port", "0"]
        with running(command, env=os.environ | variables, stdout=subprocess.PIPE) as process:
            server = Mayfly(f"{folder}/warehouse", os.environ | variables, process)
            with server.link:
                yield server
