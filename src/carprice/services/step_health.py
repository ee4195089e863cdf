"""Derives each step's state from its last run, and lists what needs the user's attention."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, text

from carprice.config.schedule import build_trigger, get_longest_interval
from carprice.config.settings import Settings
from carprice.core.urls import get_host
from carprice.db.run_log import ORPHANED_RUN_CONDITION_SQL
from carprice.services.queries.rows import Rows, fetch_rows

PERIODS_UNTIL_OVERDUE = 2
MANUAL_FAILURE_DAYS = 7
FAILED_STATES = ("failed", "interrupted")
PROBLEM_STATES = (*FAILED_STATES, "incomplete", "overdue")
RUN_STATUS_SQL = f"CASE WHEN {ORPHANED_RUN_CONDITION_SQL} THEN 'interrupted' ELSE status END"
LAST_RUNS_SQL = f"""
    SELECT history.*, {RUN_STATUS_SQL} AS status, message, started_at
    FROM (
        SELECT kind, subject, max(run_id) AS last_run_id, min(started_at) AS first_tried,
               max(finished_at) FILTER (WHERE status IN ('ok', 'incomplete')) AS succeeded,
               max(finished_at) FILTER (WHERE status = 'ok') AS completed
        FROM runs WHERE kind <> 'import' GROUP BY kind, subject
    ) AS history JOIN runs ON run_id = last_run_id
"""
RECENT_RUNS_SQL = f"""
    SELECT kind, subject, {RUN_STATUS_SQL} AS status, message FROM runs
    WHERE kind IN ('import', 'crawl') AND started_at > now() - interval '{MANUAL_FAILURE_DAYS} days' ORDER BY run_id
"""
PENDING_RETIREMENTS_SQL = """
    SELECT 'snapshot' AS kind, source AS subject, run_id, sum(held)::integer AS ad_count
    FROM snapshots WHERE held > 0 GROUP BY source, run_id
    UNION ALL
    SELECT 'crawl', coalesce(name, url), held_run_id,
           (SELECT count(*) FROM search_ads WHERE search_ads.search_id = searches.search_id AND held)
    FROM searches WHERE held_run_id IS NOT NULL
    ORDER BY run_id
"""
NEXT_STEPS_BY_STATE = {
    "waiting": "Wait for the next scheduled run, or start one: carprice run",
    "overdue": "Check that carprice schedule or cron is running, or start a run: carprice run",
    "interrupted": "Start it again: carprice run",
    "failed": "Fix the cause, then: carprice run",
}
NEXT_STEPS_BY_STATE_AND_KIND = {
    ("failed", "crawl"): "Test the search with carprice crawl URL --dry-run, then: carprice run",
    ("failed", "folder"): "Fix or remove the file, then: carprice run",
    ("failed", "import"): "Fix the file or the options, then import it again.",
    ("interrupted", "import"): "Import it again.",
    ("failed", "alerts"): "Check [alerts] in carprice.toml. The next run retries.",
    ("incomplete", "crawl"): "Until a crawl completes, no ad is retired. Split it into narrower searches if it recurs.",
    ("incomplete", "retrain"): "Check the latest imports, or add listings, then: carprice retrain",
}


def read_step_health(connection: Connection, settings: Settings, market_codes: list[str]) -> Rows:
    """Return a row for each step of the nightly run, and for the whole run once there has been one."""
    history = {(row["kind"], row["subject"]): row for row in fetch_rows(connection, LAST_RUNS_SQL)}
    hosts = {search.label: get_host(search.url) for search in settings.searches}
    steps: list[tuple[str, str | None]] = [("crawl", label) for label in hosts]
    steps += [("folder", str(directory.path)) for directory in settings.watched_directories]
    steps += [("retrain", code) for code in market_codes]
    if settings.alerts.filters:
        steps.append(("alerts", "saved filters"))
    max_age = PERIODS_UNTIL_OVERDUE * get_longest_interval(build_trigger(settings), datetime.now(UTC))
    now = connection.scalar(text("SELECT now()"))
    # A step that has never been tried counts as pending since the newest run.
    newest_run = connection.scalar(text("SELECT max(started_at) FROM runs")) or now
    health = []
    for kind, subject in steps:
        own_runs = history.get((kind, subject), {})
        # A crawl that times out or crashes is recorded under its host.
        host_runs = history.get((kind, hosts.get(subject or "")), {})
        last_run = max(own_runs, host_runs, key=lambda runs: runs.get("last_run_id", 0))
        since = own_runs.get("succeeded") or own_runs.get("first_tried") or newest_run
        health.append(_describe_step(kind, subject, own_runs, last_run, is_overdue=now - since > max_age))
    # Some errors of a step are recorded only in the message of the whole run.
    if night := history.get(("night", None)):
        health.append(_describe_step("night", None, night, night, is_overdue=False))
    return health


def list_problems(connection: Connection, steps: Rows) -> Rows:
    """Return the pending retirements, the unhealthy `steps`, and the recent failures of manual imports and crawls."""
    problems = [
        build_problem(
            row["kind"],
            row["subject"],
            "unconfirmed",
            f"{row['ad_count']:,} ads are missing from it, and stay active until you confirm that they have ended.",
            f"If they have: carprice accept {row['run_id']}",
        )
        for row in fetch_rows(connection, PENDING_RETIREMENTS_SQL)
    ]
    problems += [
        build_problem(step["kind"], step["subject"], step["state"], step["last_message"], step["next_step"])
        for step in steps
        if step["state"] in PROBLEM_STATES
    ]
    return problems + _list_manual_failures(connection, steps)


def build_problem(kind: str, subject: str | None, state: str, message: str | None, next_step: str | None) -> dict:
    return {"kind": kind, "subject": subject, "state": state, "message": message, "next_step": next_step}


def _describe_step(
    kind: str, subject: str | None, own_runs: dict[str, Any], last_run: dict[str, Any], *, is_overdue: bool
) -> dict[str, Any]:
    state = {None: "waiting", "ok": "healthy"}.get(last_run.get("status")) or last_run["status"]
    if is_overdue and state not in (*FAILED_STATES, "running"):
        state = "overdue"
    message = last_run.get("message")
    if state == "incomplete" and kind == "crawl":
        completed = own_runs["completed"]
        history = f"It last completed on {completed:%Y-%m-%d}." if completed else "It has never completed."
        message = f"{message or ''} {history}".strip()
    return {
        "kind": kind,
        "subject": subject,
        "state": state,
        "last_run": last_run.get("started_at"),
        "last_success": own_runs.get("succeeded"),
        "overdue": is_overdue,
        "last_message": message,
        "next_step": _get_next_step(kind, state),
    }


def _list_manual_failures(connection: Connection, steps: Rows) -> Rows:
    """Return the failures that no step shows, unless the same file name or search has been run again since."""
    last_runs = {
        (run["kind"], Path(run["subject"]).name if run["kind"] == "import" else run["subject"]): run
        for run in fetch_rows(connection, RECENT_RUNS_SQL)
    }
    step_subjects = {step["subject"] for step in steps}
    return [
        build_problem(kind, run["subject"], run["status"], run["message"], _get_next_step(kind, run["status"]))
        for (kind, name), run in last_runs.items()
        if run["status"] in FAILED_STATES
        and not step_subjects & {name, str(Path(run["subject"]).parent)}
        and (kind == "import" or "://" in name)  # any other crawl is a named search, or the host of a step
    ]


def _get_next_step(kind: str, state: str) -> str | None:
    return NEXT_STEPS_BY_STATE_AND_KIND.get((state, kind)) or NEXT_STEPS_BY_STATE.get(state)
