"""A PostgreSQL server with logical replication. POSTGRES_BIN names the folder with its programs."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Self

from common import free_port

from server import Row

# PostgreSQL refuses to run as root.
OWNER = "postgres" if os.geteuid() == 0 else None


def program(name: str) -> str:
    installed = max(Path("/usr/lib/postgresql").glob("*/bin"), default="")
    return str(Path(os.environ.get("POSTGRES_BIN", installed), name))


class Database:
    def __enter__(self) -> Self:
        self.folder = tempfile.TemporaryDirectory()
        if OWNER:
            shutil.chown(self.folder.name, OWNER)
        port = free_port()
        self.url = f"postgres://postgres@127.0.0.1:{port}/postgres"
        self.administer("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -c unix_socket_directories= -c wal_level=logical -c timezone=UTC"
        self.administer("pg_ctl", "start", "--log", "output", "--options", options)
        return self

    def __exit__(self, *_: object) -> None:
        self.administer("pg_ctl", "stop", "--mode", "immediate")
        self.folder.cleanup()

    def administer(self, name: str, *arguments: str) -> None:
        command = [program(name), "--pgdata", "data", *arguments]
        subprocess.run(command, user=OWNER, cwd=self.folder.name, stdout=subprocess.DEVNULL, check=True)

    def sql(self, text: str) -> str:
        command = [program("psql"), "--no-psqlrc", "--no-align", "--tuples-only", "--command", text, self.url]
        return subprocess.check_output(command, text=True).strip()

    def rows(self, table: str) -> list[Row]:
        """NULL gives no column, as in an event."""
        lines = self.sql(f"SELECT json_strip_nulls(row_to_json(t)) FROM {table} t").splitlines()
        return [json.loads(line) for line in lines]
