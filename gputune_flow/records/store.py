"""The record store. Every write is committed before it returns."""

import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import Connection, Select, Table, delete, func, inspect, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import SQLAlchemyError

from gputune_flow import settings
from gputune_flow.errors import BadInputError, GputuneError
from gputune_flow.records import database, schema
from gputune_flow.records.entries import Entry, ModelChoice, TaskEntry, Trial
from gputune_flow.workloads import DeviceInfo, TargetName, Workload

AnyEntry = TypeVar("AnyEntry", bound=Entry)
AnyTaskEntry = TypeVar("AnyTaskEntry", bound=TaskEntry)
Record = Workload | DeviceInfo | Entry

DEVICE_FORMAT = TypeAdapter(DeviceInfo)
_BATCH = 500  # keys in one query, or rows in one insert
_CREATION_LOCK = 0x67707574  # any number that every process agrees on


class StoreError(GputuneError):
    """The store could not be read or written."""


class Store:
    """Several threads, processes and machines may use one store at a time."""

    location: str  # safe to show: it holds no credentials
    identity: str  # random, made with the store: equal where two processes see the same one

    def __init__(self, url: str) -> None:
        self._url = database.parse_url(url)
        self.location = database.public_location(self._url)
        try:
            self._engine = database.connect(self._url)
        except OSError as error:
            raise BadInputError(f"Cannot make the record store {self.location}: {error}") from None
        try:
            self.identity = self._open()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(self, records: Iterable[Record]) -> int:
        """Add all of them or none. Returns how many trials the store did not hold before."""
        new_trials = 0
        waiting: dict[Table, list[dict[str, Any]]] = {}
        with self._transaction() as connection:
            for record in records:
                table, row = _row(record)
                waiting.setdefault(table, []).append(row)
                if len(waiting[table]) == _BATCH:
                    new_trials += self._insert(connection, table, waiting.pop(table))
            for table, rows in waiting.items():
                new_trials += self._insert(connection, table, rows)
        return new_trials

    def forget(self, entries: Iterable[Entry]) -> None:
        with self._transaction() as connection:
            for entry in entries:
                table = schema.ENTRY_TABLES[type(entry)]
                connection.execute(delete(table).where(table.c.id == entry.id))

    def of_tasks(
        self, kind: type[AnyTaskEntry], workloads: Sequence[str], device: str
    ) -> dict[str, list[AnyTaskEntry]]:
        """Each workload's entries on that device, oldest first."""
        table = schema.ENTRY_TABLES[kind]
        found: dict[str, list[AnyTaskEntry]] = {key: [] for key in workloads}
        for batch in _batches(list(found)):
            query = select(table).where(table.c.device == device, table.c.workload.in_(batch))
            for entry in sorted(self._entries(kind, query), key=_age):
                found[entry.workload].append(entry)
        return found

    def latest_trials(self, target: TargetName, limit: int) -> list[Trial]:
        """On every device of that target, oldest first."""
        table = schema.ENTRY_TABLES[Trial]
        devices = [key for key, info in self.devices().items() if info.target == target]
        query = select(table).where(table.c.device.in_(devices))
        query = query.order_by(table.c.created.desc(), table.c.id).limit(limit)
        return sorted(self._entries(Trial, query), key=_age)

    def model_choice(self, model: str, device: str) -> ModelChoice | None:
        """The latest one. Store one with `add`."""
        table = schema.ENTRY_TABLES[ModelChoice]
        query = select(table).where(table.c.model == model, table.c.device == device)
        return max(self._entries(ModelChoice, query), key=_age, default=None)

    def devices(self) -> dict[str, DeviceInfo]:
        stored = self._pairs(select(schema.DEVICES))
        return {key: DEVICE_FORMAT.validate_json(text) for key, text in stored.items()}

    def workloads(self, keys: Iterable[str]) -> dict[str, Workload]:
        table = schema.WORKLOADS
        queries = (select(table).where(table.c.key.in_(batch)) for batch in _batches(list(keys)))
        stored = (pair for query in queries for pair in self._pairs(query).items())
        return {key: Workload.from_json(text) for key, text in stored}

    def count_trials(self) -> int:
        with self._transaction() as connection:
            query = select(func.count()).select_from(schema.ENTRY_TABLES[Trial])
            return connection.execute(query).scalar_one()

    def everything(self) -> Iterator[Record]:
        yield from self.devices().values()
        yield from map(Workload.from_json, self._pairs(select(schema.WORKLOADS)).values())
        for kind, table in schema.ENTRY_TABLES.items():
            yield from self._entries(kind, select(table).order_by(table.c.created, table.c.id))

    def _open(self) -> str:
        for attempts_left in reversed(range(5)):
            try:
                about = self._about()
                break
            except StoreError as error:
                # SQLite does not wait for a process that is making the same store.
                racing = "locked" in str(error) or "already exists" in str(error)
                if not (racing and attempts_left):
                    raise
                time.sleep(0.2)
        if about.get("version") != str(schema.VERSION):
            raise BadInputError(
                f"The record store {self.location} has format {about.get('version')}, from a newer "
                f"version: this gputune reads format {schema.VERSION}. Upgrade gputune-flow, or "
                "point GPUTUNE_HOME or GPUTUNE_DATABASE_URL at another store."
            )
        return about["identity"]

    def _about(self) -> dict[str, str]:
        with self._transaction() as connection:
            if connection.dialect.name == "postgresql":
                connection.execute(select(func.pg_advisory_xact_lock(_CREATION_LOCK)))
            exists = inspect(connection).has_table(schema.ABOUT.name)
            if not (exists and connection.execute(select(schema.ABOUT)).first()):
                schema.METADATA.create_all(connection)
                about = {"version": str(schema.VERSION), "identity": uuid.uuid4().hex}
                rows = [{"key": key, "value": value} for key, value in about.items()]
                self._insert(connection, schema.ABOUT, rows)
        return self._pairs(select(schema.ABOUT))

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except SQLAlchemyError as error:
            cause = database.public_message(error, self._url)
            message = f"Cannot use the record store {self.location}: {cause}. {_cure(cause)}"
            raise StoreError(message) from None

    def _entries(self, kind: type[AnyEntry], query: Select[Any]) -> Iterator[AnyEntry]:
        with self._transaction() as connection:
            for row in connection.execute(query.execution_options(yield_per=5000)).mappings():
                yield kind.model_validate(dict(row))

    def _pairs(self, query: Select[Any]) -> dict[str, str]:
        with self._transaction() as connection:
            return {row.key: row.value for row in connection.execute(query)}

    @staticmethod
    def _insert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> int:
        dialect: Any = sqlite if connection.dialect.name == "sqlite" else postgresql
        statement = dialect.insert(table).on_conflict_do_nothing().returning(*table.primary_key)
        added = connection.execute(statement, rows).all()
        return len(added) if table is schema.ENTRY_TABLES[Trial] else 0


def open_store() -> Store:
    """The store that GPUTUNE_DATABASE_URL or GPUTUNE_HOME names, made if it does not exist."""
    return Store(settings.database_url())


def _row(record: Record) -> tuple[Table, dict[str, Any]]:
    if isinstance(record, Workload):
        return schema.WORKLOADS, {"key": record.key, "value": record.to_json()}
    if isinstance(record, DeviceInfo):
        text = DEVICE_FORMAT.dump_json(record).decode()
        return schema.DEVICES, {"key": record.key, "value": text}
    return schema.ENTRY_TABLES[type(record)], record.model_dump(mode="json")


def _age(entry: Entry) -> tuple[float, str]:
    return entry.created, entry.id


def _batches(keys: list[str]) -> Iterator[list[str]]:
    return (keys[start : start + _BATCH] for start in range(0, len(keys), _BATCH))


def _cure(cause: str) -> str:
    if any(words in cause for words in ("is full", "I/O error", "No space")):
        return "Free some disk space and run the same command again: finished trials are kept."
    if any(words in cause for words in ("not a database", "malformed")):
        return "Move that file away, and a new store is made."
    return "Check GPUTUNE_DATABASE_URL and GPUTUNE_HOME."
