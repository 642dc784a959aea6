"""This module builds the admin's sidebar."""

from typing import Any

from django.urls import reverse

from apps.console import sections
from apps.console.listing import count
from apps.mesh import deadletters
from apps.runs import visibility
from ctxmesh.roles import Caller


def sidebar(caller: Caller, path: str) -> list[dict[str, Any]]:
    def item(title: str, icon: str, link: str, shown: bool = True, badge: object = None) -> dict[str, Any]:
        active = path == link if link == reverse("admin:index") else path.startswith(link)
        appearance = {"title": title, "icon": icon, "badge": badge, "badge_variant": "warning"}
        return {**appearance, "link": link, "active": active, "has_permission": shown}

    groups = {
        "": [
            item("Home", "home", reverse("admin:index")),
            item("Runs", "play_circle", reverse("admin:runs")),
            item("Approvals", "approval", reverse("admin:approvals"), badge=count(visibility.approvals(caller))),
            item("Conversations", "forum", reverse("admin:conversations")),
            item(
                "Dead letters", "unsubscribe", reverse("admin:dead_letters"), badge=count(deadletters.visible(caller))
            ),
        ],
        "Resources": [item(each.title, each.icon, each.url) for each in sections.NAMESPACED],
        "Platform": [
            item("Audit log", "history", reverse("admin:audit")),
            item("Tokens", "key", reverse("admin:tokens")),
            item("Users", "person", reverse("admin:users"), caller.is_superuser),
            item("Tenants", sections.TENANTS.icon, sections.TENANTS.url, caller.is_superuser),
            item("Workers and keys", "dns", reverse("admin:fleet"), caller.is_superuser),
        ],
    }
    return [{"title": title, "items": items} for title, items in groups.items()]
