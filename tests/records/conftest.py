import os
import uuid

import pytest
from sqlalchemy import create_engine, make_url, text


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path, monkeypatch):
    """An empty database, which GPUTUNE_DATABASE_URL names."""
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path}/store/records.db"
    else:
        url = request.getfixturevalue("postgres_url")
    monkeypatch.setenv("GPUTUNE_DATABASE_URL", url)
    return url


@pytest.fixture
def postgres_url():
    """A schema of its own on the test server."""
    server = os.environ.get("GPUTUNE_TEST_POSTGRES_URL")
    if not server:
        pytest.skip("GPUTUNE_TEST_POSTGRES_URL names no PostgreSQL server")
    url, schema = make_url(server), f"test_{uuid.uuid4().hex}"
    engine = create_engine(url.set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.execute(text(f"CREATE SCHEMA {schema}"))
        own = url.update_query_dict({"options": f"-csearch_path={schema}"})
        yield own.render_as_string(hide_password=False)
        connection.execute(text(f"DROP SCHEMA {schema} CASCADE"))
    engine.dispose()
