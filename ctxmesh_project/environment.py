"""The environment variables that configure the platform. No error quotes a value that may hold a password."""

import json
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

import dj_database_url
import psycopg
from django.core.exceptions import ImproperlyConfigured
from psycopg.conninfo import conninfo_to_dict
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, ValidationError, field_validator
from pydantic_core import PydanticCustomError, PydanticUseDefault
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from ctxmesh import outbound
from ctxmesh.errors import Refusal
from ctxmesh.shapes import Name, Shape

Duration = Annotated[float, Field(ge=0, allow_inf_nan=False)]
PositiveDuration = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class RoleRule(Shape):
    """The role that the members of one of an issuer's groups have in a namespace."""

    group: str = Field(min_length=1)
    namespace: Name
    role: Literal["guest", "viewer", "runner", "editor"]


class Environment(BaseSettings):
    """Each field is a variable. docs/settings.md says what they mean."""

    model_config = SettingsConfigDict(case_sensitive=True, frozen=True, hide_input_in_errors=True)

    CTXMESH_SECRET_KEY: str = Field("", repr=False)
    CTXMESH_DATABASE_URL: str = Field("postgresql:///ctxmesh", repr=False)
    CTXMESH_DATABASE_POOL_SIZE: PositiveInt = 8
    CTXMESH_REDIS_URL: str = Field("redis://127.0.0.1:6379/0", repr=False)
    CTXMESH_URL: str = "http://127.0.0.1:8000"
    CTXMESH_ALLOWED_HOSTS: str = "*"
    CTXMESH_SECRETS_DIR: str = ""
    CTXMESH_RATE_LIMIT: NonNegativeInt = 6000
    CTXMESH_DENIED_NETWORKS: str = "169.254.0.0/16,fe80::/10,fd00:ec2::/32"

    CTXMESH_OIDC_ISSUER: str = ""
    CTXMESH_OIDC_AUDIENCE: str = ""
    CTXMESH_OIDC_ROLES: Annotated[list[RoleRule], NoDecode] = []
    CTXMESH_OIDC_GROUPS_CLAIM: str = "groups"
    CTXMESH_OIDC_CLIENT_ID: str = ""
    CTXMESH_OIDC_CLIENT_SECRET: str = Field("", repr=False)

    CTXMESH_CONCURRENCY: PositiveInt = 500
    CTXMESH_LEASE_SECONDS: PositiveDuration = 8
    CTXMESH_GRACE_SECONDS: Duration = 25
    CTXMESH_SWEEP_SECONDS: Duration | None = None
    CTXMESH_TIME_SLICE_SECONDS: NonNegativeFloat = 1
    CTXMESH_BROKER_SHARE: PositiveInt = 100
    CTXMESH_APPROVAL_SECONDS: Duration = 30 * 24 * 3600
    CTXMESH_HISTORY_MESSAGES: NonNegativeInt = 100
    CTXMESH_REDELIVERY_SECONDS: Duration = 1
    CTXMESH_RETENTION_DAYS: Duration = 0
    CTXMESH_REVISION_LIMIT: Annotated[int, Field(ge=2)] = 100

    CTXMESH_KUBE_NAMESPACES: str = ""
    CTXMESH_KUBE_POLICIES: Literal["calico", "plain"] = "calico"
    CTXMESH_KUBE_LAUNCHER_IMAGE: str = "ctxmesh:0.1.0"
    CTXMESH_KUBE_PLATFORM_NAMESPACE: str = "ctxmesh"
    CTXMESH_KUBE_PLATFORM_URL: str | None = None

    CTXMESH_LOG_LEVEL: Literal["debug", "info", "warning", "error"] = "info"
    CTXMESH_LOG_FORMAT: Literal["json", "text"] = "json"

    # OpenTelemetry reads these and its other variables itself. By its rules, a flag is false unless it is "true".
    OTEL_EXPORTER_OTLP_ENDPOINT: str = Field("", repr=False)
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: str = Field("", repr=False)
    OTEL_TRACES_EXPORTER: str = ""
    OTEL_SDK_DISABLED: str = ""
    OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT: str = ""

    @classmethod
    def read(cls) -> Self:
        """Return this process's variables, or raise `ImproperlyConfigured` with the name of each bad one."""
        try:
            outbound.Proxy.from_environment()
            return cls()._with_whole_sign_in()
        except ValidationError as error:
            faults = (f"{each['loc'][0]} {each['msg'].split(' ', 1)[1]}." for each in error.errors())
            raise ImproperlyConfigured(" ".join(faults)) from None  # each message begins "Input should"
        except ValueError as error:
            raise ImproperlyConfigured(str(error)) from None

    @field_validator("CTXMESH_LOG_LEVEL", "CTXMESH_LOG_FORMAT", mode="before")
    @classmethod
    def _in_any_case_or_empty(cls, text: str) -> str:
        if not text:
            raise PydanticUseDefault
        return text.lower()

    def _with_whole_sign_in(self) -> Self:
        """Refuse sign-in settings that lack their other half, and so would be ignored."""
        uses = self.CTXMESH_OIDC_AUDIENCE or self.CTXMESH_OIDC_CLIENT_ID
        if bool(self.CTXMESH_OIDC_CLIENT_ID) != bool(self.CTXMESH_OIDC_CLIENT_SECRET):
            raise ValueError("CTXMESH_OIDC_CLIENT_ID and CTXMESH_OIDC_CLIENT_SECRET go together.")
        if self.CTXMESH_OIDC_ISSUER and not uses:
            raise ValueError(
                "CTXMESH_OIDC_ISSUER needs CTXMESH_OIDC_AUDIENCE for the API, or CTXMESH_OIDC_CLIENT_ID for the admin."
            )
        if (uses or self.CTXMESH_OIDC_ROLES) and not self.CTXMESH_OIDC_ISSUER:
            raise ValueError("The other settings for OpenID Connect need CTXMESH_OIDC_ISSUER.")
        return self

    @field_validator("CTXMESH_OIDC_ISSUER")
    @classmethod
    def _is_secure(cls, url: str) -> str:
        if url and not outbound.is_secure(url):
            raise PydanticCustomError("issuer", "Input should be an https:// address, or an http:// one on loopback")
        return url

    @field_validator("CTXMESH_OIDC_ROLES", mode="before")
    @classmethod
    def _lists_rules(cls, text: str | list[RoleRule]) -> list[RoleRule]:
        problem = 'Input should be a JSON list, such as [{"group": "*", "namespace": "shop", "role": "guest"}]'
        try:
            if isinstance(rules := json.loads(text or "[]") if isinstance(text, str) else text, list):
                return [RoleRule.parse(rule, at=(index,)) for index, rule in enumerate(rules)]
        except Refusal as refusal:
            problem = f"Input has a malformed rule: {'; '.join(map(str, refusal.faults))}"
        except ValueError:
            pass
        raise PydanticCustomError("rules", "{problem}", {"problem": problem})

    @field_validator("CTXMESH_DENIED_NETWORKS")
    @classmethod
    def _lists_networks(cls, text: str) -> str:
        try:
            outbound.parse_networks(text)
        except ValueError:
            message = "Input should list networks with commas between, such as 169.254.0.0/16,fe80::/10"
            raise PydanticCustomError("networks", message) from None
        return text


def database_settings(url: str) -> dict[str, Any]:
    """Return Django's settings for a URL that may list several hosts, as libpq's do."""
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


def redis_url(url: str) -> str:
    """Return the URL in a form that redis-py, Celery and kombu read alike. By default kombu checks no certificate."""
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
