"""These are the admin's routes."""

from typing import Any

from django.urls import URLPattern, path, register_converter

from apps.console import sections, single_sign_on
from apps.console.pages import View, guarded
from apps.console.site import site
from apps.console.views import (
    approvals,
    audit,
    conversations,
    deadletters,
    deletions,
    editor,
    fleet,
    history,
    home,
    replay,
    resources,
    run,
    runs,
    search,
    signals,
    starts,
    tokens,
    users,
)

app_name = "admin"


def _converter(*offered: sections.Section) -> type[Any]:
    by_plural = {section.kind.plural: section for section in offered}

    class SectionConverter:
        regex = "|".join(by_plural)

        def to_python(self, plural: str) -> sections.Section:
            return by_plural[plural]

        def to_url(self, section: sections.Section) -> str:
            return section.kind.plural

    return SectionConverter


register_converter(_converter(*sections.BY_KIND.values()), "section")
register_converter(_converter(*sections.NAMESPACED), "namespaced")
register_converter(_converter(sections.TENANTS), "global")
register_converter(_converter(sections.WORKFLOWS, sections.TEAMS, sections.AGENTS), "runnable")


def page(route: str, view: View, name: str) -> URLPattern:
    return path(route, guarded(view, ["GET", "HEAD"]), name=name)


def form(route: str, view: View, name: str) -> URLPattern:
    return path(route, guarded(view, ["GET", "HEAD", "POST"]), name=name)


def action(route: str, view: View, name: str) -> URLPattern:
    return path(route, guarded(view, ["POST"]), name=name)


def _of_resources(prefix: str) -> list[URLPattern]:
    return [
        page(prefix, resources.show, "resource"),
        form(f"{prefix}edit/", editor.edit, "edit"),
        page(f"{prefix}deletion/", deletions.show, "deletion"),
        action(f"{prefix}delete/", resources.delete, "delete"),
        page(f"{prefix}history/", history.index, "history"),
        action(f"{prefix}rollback/", history.roll_back, "rollback"),
    ]


urlpatterns = [
    path("login/", site.login, name="login"),
    path("login/sso/", single_sign_on.start, name="sso"),
    path("login/sso/callback/", single_sign_on.callback, name="sso_callback"),
    path("logout/", site.admin_view(site.logout), name="logout"),
    path("password/", site.admin_view(site.password_change), name="password_change"),
    path("password/done/", site.admin_view(site.password_change_done), name="password_change_done"),
    page("", home.show, "index"),
    page("search/", search.show, "search"),
    page("runs/", runs.index, "runs"),
    page("runs/<uuid:id>/", run.show, "run"),
    page("runs/<uuid:id>/json/", run.as_json, "run_json"),
    action("runs/<uuid:id>/cancel/", run.cancel, "cancel"),
    action("runs/<uuid:id>/erase/", run.erase, "erase_run"),
    action("runs/<uuid:id>/fork/", run.fork, "fork"),
    action("runs/<uuid:id>/retry/", run.retry, "retry"),
    action("runs/<uuid:id>/decide/", approvals.decide, "decide"),
    action("runs/<uuid:id>/signal/", signals.send, "signal"),
    page("approvals/", approvals.index, "approvals"),
    page("conversations/", conversations.index, "conversations"),
    page("conversations/<uuid:id>/", conversations.show, "conversation"),
    action("conversations/<uuid:id>/send/", conversations.send, "send"),
    action("conversations/<uuid:id>/erase/", conversations.erase, "erase_conversation"),
    page("dead-letters/", deadletters.index, "dead_letters"),
    page("dead-letters/<uuid:id>/", deadletters.show, "dead_letter"),
    action("dead-letters/<uuid:id>/redrive/", deadletters.redrive, "redrive"),
    action("dead-letters/<uuid:id>/discard/", deadletters.discard, "discard"),
    page("<section:section>/", resources.index, "resources"),
    form("new/<section:section>/", editor.create, "create"),
    action("review/", editor.review, "review"),
    action("replay/", replay.show, "replay"),
    *_of_resources("<global:section>/<slug:name>/"),
    *_of_resources("<namespaced:section>/<slug:namespace>/<slug:name>/"),
    form("<runnable:section>/<slug:namespace>/<slug:name>/start/", starts.start, "start"),
    action("<runnable:section>/<slug:namespace>/<slug:name>/chat/", conversations.create, "chat"),
    page("audit/", audit.index, "audit"),
    form("tokens/", tokens.index, "tokens"),
    action("tokens/<slug:prefix>/revoke/", tokens.revoke, "revoke"),
    page("users/", users.index, "users"),
    action("users/new/", users.create, "create_user"),
    page("users/<int:id>/", users.show, "user"),
    action("users/<int:id>/role/", users.set_role, "set_role"),
    action("users/<int:id>/standing/", users.set_standing, "set_standing"),
    action("users/<int:id>/password/", users.set_password, "set_password"),
    page("workers/", fleet.show, "fleet"),
]
