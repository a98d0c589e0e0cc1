import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from tests.fleet.service.harness import running
from tests.fleet.service.phones import browser, phone  # noqa: F401


@pytest.fixture(scope="session")
def postgres():
    """Start a PostgreSQL server of the tests' own, on loopback, and give its URL."""
    places = [Path(sys.prefix, "postgres/bin"), *Path("/usr/lib/postgresql").glob("*/bin")]
    initdb = shutil.which("initdb", path=os.pathsep.join([*map(str, places), *os.get_exec_path()]))
    if initdb is None:
        pytest.skip("PostgreSQL is not installed; `make test` installs it")
    programs = Path(initdb).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *words):
            command = [programs / program, "-D", "data", *words]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "--auth=trust", "--username=test", "--locale=C", "-E", "UTF8")
        options = f"-p {port} -h 127.0.0.1 -c unix_socket_directories= -c fsync=off"
        run("pg_ctl", "--wait", "--log=log", "--options", options, "start")
        yield f"postgresql://test@127.0.0.1:{port}"
        run("pg_ctl", "--mode=immediate", "stop")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    """The `--database` of an empty store of each kind."""
    if request.param == "sqlite":
        return None
    url = f"{request.getfixturevalue('postgres')}/postgres"
    with psycopg.connect(url) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


@pytest.fixture
def start(tmp_path):
    """Start a service with the stub model, on a free port of loopback."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(running(tmp_path, **options))
