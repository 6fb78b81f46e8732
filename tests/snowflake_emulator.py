"""Runs fakesnow on a port, with those of Snowflake's rules that it lacks and we rely on."""

import json
import re
import sys

import uvicorn
from duckdb import ConstraintException
from fakesnow.cursor import FakeSnowflakeCursor
from fakesnow.server import app, login_request
from snowflake.connector.errors import ProgrammingError
from starlette.responses import JSONResponse
from starlette.routing import Route

execute, in_transaction, logins = FakeSnowflakeCursor.execute, set(), []


def refuse_repeated_keys(call):
    text = call[1]
    is_repeated = f"list_unique(json_keys({text})) < len(json_keys({text}))"
    return f"PARSE_JSON(IFF({is_repeated}, 'duplicate object attribute', {text}))"


def execute_strictly(cursor, sql, *args, **options):
    verb, connection = sql.split()[0].upper(), cursor._conn
    if connection in in_transaction and verb in ("CREATE", "ALTER", "DROP", "SAVEPOINT"):
        raise ProgrammingError(f"{verb} would commit the transaction", errno=1, sqlstate="42000")
    if verb in ("INSERT", "UPDATE") and re.search(r"(?<!CAST\()CURRENT_TIMESTAMP", sql):
        message = "Expression type does not match column data type, expecting TIMESTAMP_TZ(9)"
        raise ProgrammingError(message, errno=2023, sqlstate="22000")
    sql = re.sub(r"PARSE_JSON\(([^,()]+)\)", refuse_repeated_keys, sql)
    if verb == "BEGIN":
        # Snowflake aborts the transaction of a client that is gone once it blocks another.
        while in_transaction:
            execute(in_transaction.pop().cursor(), "ROLLBACK")
        in_transaction.add(connection)
    elif verb in ("COMMIT", "ROLLBACK"):
        in_transaction.discard(connection)
    try:
        return execute(cursor, sql, *args, **options)
    except ConstraintException as error:
        raise ProgrammingError(str(error), errno=100072, sqlstate="22000") from error


async def log_in(request):
    logins.append(data := json.loads(await request.body())["data"])
    if "wrong" in data.get("PASSWORD", ""):
        message = "Incorrect username or password was specified."
        return JSONResponse({"data": {}, "code": "390100", "message": message, "success": False})
    return await login_request(request)


async def route_login(request):
    is_packed = request.headers.get("Content-Encoding") == "gzip"
    return await (login_request if is_packed else log_in)(request)


if __name__ == "__main__":
    FakeSnowflakeCursor.execute = execute_strictly
    app.router.routes[:0] = [
        Route("/session/v1/login-request", route_login, methods=["POST"]),
        Route("/logins", lambda _: JSONResponse(logins)),
    ]
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
