"""Creates the SQLAlchemy engine for the embedded database or the user's own server."""

import json
import logging
import re
from functools import partial

import psycopg2
from psycopg2.extensions import parse_dsn
from sqlalchemy import Connection, Engine, ExceptionContext, create_engine, event

from carprice.config.aliases import activate_aliases
from carprice.config.exchange_rates import UserRate
from carprice.config.settings import Settings
from carprice.core.errors import CarpriceError
from carprice.db.connector import Connector
from carprice.db.embedded.server import EmbeddedServer
from carprice.db.lock_holders import annotate_lock_timeout
from carprice.db.locks import REPORTS_HOLDER_OPTION
from carprice.db.migrate import require_current_schema

logger = logging.getLogger(__name__)

DISPLAYED_PARAMETERS = ("service", "host", "port", "dbname", "user")
INVALID_URL_MESSAGE = (
    "Invalid database URL: expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
    "with @, / and % in the password written as %40, %2F and %25."
)


def open_database(settings: Settings, *, upgrade: bool = False, allow_older: bool = False) -> Engine:
    """Return an engine for the database of `settings`, creating the schema if it is absent.

    An older schema is upgraded if the database is embedded or `upgrade` is set. With `allow_older` it is left as it
    is, and any encoding is accepted, so that the database can be backed up first.
    The aliases of `settings` become active, since each job starts here.
    """
    activate_aliases(settings.aliases)
    engine = create_database_engine(resolve_database_url(settings), require_utf8=not allow_older)
    engine.update_execution_options(user_rates=settings.exchange_rates)
    logger.debug("Opening the database: %s", describe_database(settings))
    is_embedded = settings.database_url is None
    require_current_schema(engine, may_upgrade=upgrade or is_embedded, allow_older=allow_older)
    return engine


def get_user_rates(connection: Connection) -> tuple[UserRate, ...]:
    """Return the exchange rates of the settings that opened `connection`."""
    rates: tuple[UserRate, ...] = connection.get_execution_options().get("user_rates", ())
    return rates


def resolve_database_url(settings: Settings) -> str:
    """Return the database's URL in libpq's format, after starting the embedded server if that is the one in use."""
    if settings.database_url:
        # Removes the driver name of a SQLAlchemy URL, such as postgresql+psycopg2://.
        return re.sub(r"^(postgres(?:ql)?)\+\w+://", r"\1://", settings.database_url.strip())
    server = EmbeddedServer(settings.home)
    server.start()
    return server.build_url()


def describe_database(settings: Settings) -> str:
    """Return a description of the database that omits its password."""
    if not settings.database_url:
        return f"embedded PostgreSQL in {settings.home}"
    parameters = parse_database_url(resolve_database_url(settings))
    return " ".join(f"{key}={parameters[key]}" for key in DISPLAYED_PARAMETERS if key in parameters)


def create_database_engine(url: str, *, require_utf8: bool = True) -> Engine:
    """Return an engine for `url`, without checking the schema version."""
    engine = create_engine(
        "postgresql+psycopg2://",
        creator=Connector(parse_database_url(url), require_utf8=require_utf8).open_session,
        pool_pre_ping=True,
        max_overflow=-1,
        hide_parameters=True,
        use_native_hstore=False,
        json_serializer=partial(json.dumps, default=str),
    )
    event.listen(engine, "handle_error", _annotate_error)
    return engine


def parse_database_url(url: str) -> dict[str, str]:
    """Return the libpq connection parameters in `url`. No error message repeats the URL."""
    try:
        parameters: dict[str, str] = parse_dsn(url)
    except psycopg2.ProgrammingError:
        raise CarpriceError(INVALID_URL_MESSAGE) from None  # libpq's message contains the password
    # After an unescaped @ or / in the password, libpq reads the rest of it as the host, port or database name,
    # and a connection error would then print it.
    host = parameters.get("host", "")
    is_socket_path = host.startswith("/")
    has_unescaped_at_sign = "@" in host[1:] or "@" in parameters.get("dbname", "")
    has_valid_port = re.fullmatch(r"[\d,]*", parameters.get("port", ""))
    if (has_unescaped_at_sign and not is_socket_path) or not has_valid_port:
        raise CarpriceError(INVALID_URL_MESSAGE)
    return parameters


def _annotate_error(context: ExceptionContext) -> None:
    execution = context.execution_context
    if context.engine and execution and not execution.execution_options.get(REPORTS_HOLDER_OPTION):
        annotate_lock_timeout(context.engine, context.original_exception)
