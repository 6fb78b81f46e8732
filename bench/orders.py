"""The table `orders` in Postgres, and the changes to it that change capture follows."""

import contextlib

from bench.harness.bench import Bench
from bench.harness.project import Connector
from bench.harness.servers import Postgres

CREATE = """CREATE TABLE orders (id bigint PRIMARY KEY, customer int, status text,
    total numeric(12,2), placed_at timestamptz, token uuid, is_gift bool, note text)"""
INSERT = """INSERT INTO orders SELECT n, n % 50000, 'placed', n % 99999 / 100.0,
    '2025-01-01'::timestamptz + n * interval '1 s', md5(n::text)::uuid, n % 9 = 0, md5(n || 'x')
    FROM generate_series({}::bigint, {}) n"""


class Orders:
    def __init__(self, bench: Bench, server: Postgres, rows: int = 1_000_000) -> None:
        self.server, self.rows = server, bench.scaled(rows, least=100)
        self.last_id = 0
        server.sql(CREATE)
        self.insert(self.rows)

    @property
    def captured(self) -> Connector:
        return self.server.connector(tables="orders", cdc_mode="snapshot_then_cdc")

    def insert(self, count: int, then: str = "") -> None:
        self.server.sql(f"{INSERT.format(self.last_id + 1, self.last_id + count)}; {then}")
        self.last_id += count

    def write_backlog(self, is_one_transaction: bool = False) -> None:
        """As many changes as rows, in groups of 100: 40 inserts, 40 updates and 20 deletes."""

        def scattered(first: int, count: int) -> str:
            """A prime stride steps through all ids, so that no row is changed twice."""
            steps = f"generate_series({first}::bigint, {first + count - 1})"
            return f"id IN (SELECT n * 7919 % {self.rows} + 1 FROM {steps} n)"

        connection = self.server.connection
        with connection.transaction() if is_one_transaction else contextlib.nullcontext():
            for group in range(self.rows // 100):
                changes = f"""UPDATE orders SET status = 'paid', total = total + 1
                        WHERE {scattered(group * 60, 40)};
                    DELETE FROM orders WHERE {scattered(group * 60 + 40, 20)}"""
                self.insert(40, then=changes)
