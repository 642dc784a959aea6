"""Reading the URLs of PostgreSQL and Redis. No error quotes one, since it holds a password."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import dj_database_url
import psycopg
from django.core.exceptions import ImproperlyConfigured
from psycopg.conninfo import conninfo_to_dict


def database(url: str) -> dict[str, Any]:
    """Django's settings for a URL that may list several hosts, as libpq's do."""
    try:
        if several := re.fullmatch(r"(\w+://(?:[^/?]*@)?)([^/?@]*,[^/?@]*)([/?].*)?", url):
            hosts = conninfo_to_dict(f"postgresql://{several[2]}")
            parsed = dj_database_url.parse(several[1] + (several[3] or ""))
            parsed.update({"HOST": str(hosts.get("host", "")), "PORT": str(hosts.get("port", ""))})
        else:
            parsed = dj_database_url.parse(url)
        if parsed["ENGINE"] == "django.db.backends.postgresql":
            return dict(parsed)
    except (ValueError, psycopg.ProgrammingError):
        pass
    raise ImproperlyConfigured(
        "CTXMESH_DATABASE_URL should look like postgresql://user:password@host:5432/name, "
        "with commas between several hosts, and special characters percent-encoded."
    )


def redis(url: str) -> str:
    """The URL in a form that redis-py, Celery and kombu read alike. By default kombu checks no certificate."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("redis", "rediss") and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ImproperlyConfigured(
            "CTXMESH_REDIS_URL should look like redis://:password@host:6379/0, or rediss://… for TLS, "
            "with special characters percent-encoded."
        )
    if parts.scheme == "redis":
        return url
    query = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true", **dict(parse_qsl(parts.query))}
    query["ssl_cert_reqs"] = query["ssl_cert_reqs"].lower().removeprefix("cert_")
    if query["ssl_cert_reqs"] not in ("required", "optional", "none"):
        raise ImproperlyConfigured("In CTXMESH_REDIS_URL, ssl_cert_reqs should be required, optional or none.")
    return parts._replace(query=urlencode(query)).geturl()
