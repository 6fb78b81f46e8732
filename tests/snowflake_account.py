"""An emulated Snowflake database as the project's sink, read with Snowflake's Python client."""

import json
import os
import sys
from pathlib import Path
from urllib.request import urlopen

import pyarrow as pa
from servers import free_port, launch

NO_CLOUD = {"SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true", "AWS_EC2_METADATA_DISABLED": "true"}
os.environ.update(NO_CLOUD)


def statement_of(request):
    return json.loads(request.body)["sqlText"] if "query-request" in request.path else ""


class Emulator:
    def __init__(self):
        self.port, self.databases = free_port(), 0
        script = Path(__file__).with_name("snowflake_emulator.py")
        self.process = launch([sys.executable, script, str(self.port)], self.port)

    def logins(self):
        with urlopen(f"http://127.0.0.1:{self.port}/logins") as reply:
            return json.load(reply)


class Account:
    # Snowflake's years end at 9999, and the emulator's digits at the microsecond.
    within_its_range = {
        "date": pa.array([-719_162, 2_932_896], pa.date32()),
        "timestamp": pa.array([-1, 2**57], pa.timestamp("us", "UTC")),
        "time_ns": pa.array([1000, None], pa.time64("ns")),
        "timestamp_ns": pa.array([10**18 + 1000, None], pa.timestamp("ns", "UTC")),
        "timestamp_ntz_ns": pa.array([-1000, None], pa.timestamp("ns")),
    }

    def __init__(self, emulator, project):
        emulator.databases += 1
        self.emulator, self.project, self.name = emulator, project, f"test_{emulator.databases}"
        project.env.update(NO_CLOUD, PASSWORD="s3cret")
        self.configure()

    def configure(self, source=None, sink=None, **pipeline):
        login = {"account": "org-acme", "user": "loader", "password": "${PASSWORD}"}
        address = {"database": self.name, "endpoint_url": f"http://127.0.0.1:{self.emulator.port}"}
        sink = {key: own for key, own in {**login, **address, **(sink or {})}.items() if own}
        self.project.configure(source, sink, sink_connector="Snowflake", **pipeline)

    def connect(self):
        import snowflake.connector

        address = {"host": "127.0.0.1", "port": self.emulator.port, "protocol": "http"}
        login = {"account": "acme", "user": "reader", "password": "x", "database": self.name}
        quiet = {"platform_detection_timeout_seconds": 0}
        quiet["session_parameters"] = {"CLIENT_OUT_OF_BAND_TELEMETRY_ENABLED": False}
        return snowflake.connector.connect(schema="public", **address, **login, **quiet)

    def sql(self, statement):
        with self.connect() as connection:
            return connection.cursor().execute(statement).fetchall()

    def rows(self):
        with self.connect() as connection:
            cursor = connection.cursor().execute("SELECT * FROM p ORDER BY 1")
            # The client's code for VARIANT.
            parsed = [column.type_code == 5 for column in cursor.description]
            return [
                {
                    column.name.lower(): json.loads(value) if is_json and value else value
                    for column, is_json, value in zip(cursor.description, parsed, row, strict=True)
                }
                for row in cursor
            ]
