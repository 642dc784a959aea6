"""A snapshot is a database as SQL, and notes on what it holds. Its text is free of ports, and can be moved in time."""

import json
import re
from datetime import datetime, timedelta
from pathlib import Path

from tests.upgrades.cast import DOWNTIME_SECONDS, LARGE

FOLDER = Path(__file__).parent / "releases"
SECRET_KEY = "the secret key of the databases that upgrades are tested on"

_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T])\d\d:\d\d:\d\d")
_UNIX_TIME = re.compile(r'("(?:until|deadline|gives_up|recheck)": ?)(\d{10})')


def names():
    return sorted(path.stem for path in FOLDER.glob("*.sql"))


def save(name, sql, notes, urls):
    FOLDER.mkdir(exist_ok=True)
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in notes.items())
    for suffix, text in ((".sql", sql), (".json", f"{{\n{lines}\n}}\n")):
        for placeholder, value in _placeholders(urls).items():
            text = text.replace(value, placeholder)
        (FOLDER / f"{name}{suffix}").write_text(text)


def load(name, urls, now):
    """Return the SQL and the notes, as if they had been written `DOWNTIME_SECONDS` ago, with servers at `urls`."""
    sql, notes = ((FOLDER / f"{name}{suffix}").read_text() for suffix in (".sql", ".json"))
    age = now - datetime.fromisoformat(json.loads(notes)["stopped_at"])
    seconds = round(age.total_seconds()) - DOWNTIME_SECONDS

    def restore(text):
        text = _DATE_AND_TIME.sub(
            lambda match: (datetime.fromisoformat(match[0]) + timedelta(seconds=seconds)).isoformat(match[1]), text
        )
        text = _UNIX_TIME.sub(lambda match: f"{match[1]}{int(match[2]) + seconds}", text)
        for placeholder, value in _placeholders(urls).items():
            text = text.replace(placeholder, value)
        return text

    return restore(sql), json.loads(restore(notes))


def _placeholders(urls):
    return {"<<large>>": LARGE} | {f"<<{name}>>/": f"{url}/" for name, url in urls.items()}
