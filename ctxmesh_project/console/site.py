"""The admin site: Django's login and sessions, inside Unfold's frame.

No model is registered with it. A ModelAdmin would save rows past the services that keep conditions, catalogs and the
audit log true, and would judge by Django's permissions where the API judges by namespace roles.
"""

from typing import Any

from django.http import HttpRequest
from unfold.sites import UnfoldAdminSite

from ctxmesh_project.console import navigation
from ctxmesh_project.console.visitors import caller_of


class ConsoleSite(UnfoldAdminSite):  # type: ignore[misc]
    def get_sidebar_list(self, request: HttpRequest) -> list[dict[str, Any]]:
        return navigation.sidebar(caller_of(request), request.path)


site = ConsoleSite()
