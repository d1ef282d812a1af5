"""DBOS on SQLite, where a waiting workflow learns of a message by polling.

It polls here as often as DBOS allows, in place of once a second. That would only slow the rows in which nothing waits.
"""

from contextlib import AbstractContextManager

from drivers.dbos import Client, launched, sqlite_url
from harness import Job


def open_client(job: Job) -> AbstractContextManager[Client]:
    return launched(sqlite_url(job), notification_listener_polling_interval_sec=0.001)
