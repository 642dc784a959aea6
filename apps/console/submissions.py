"""This module makes a form act once, however often it is clicked, reloaded or sent again.

No transaction spans the action, which may be slow. A process that dies just after it therefore leaves the form free to
be sent again, so the views that start runs also give its key to `idempotency`, which commits with the run.
"""

import json
import time
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.crypto import salted_hmac

from apps.console.models import Submission
from ctxmesh.errors import Refusal

KEPT_FOR = timedelta(days=1)
ABANDONED_AFTER = timedelta(minutes=2)
MAX_WAIT_SECONDS = 10
DONE_COOKIE = "ctxmesh_done"
"""It holds the key of the latest form that was carried out, which tells drafts.js to forget that draft."""


def once(request: HttpRequest, act: Callable[[], HttpResponse]) -> HttpResponse:
    """Act on a form, or lead a repeat to where the first one led. One that was refused may be sent again."""
    key = request.POST.get("once", "")
    if not (key.isascii() and key.isalnum()):
        return act()
    submission = _claim(_digest(request))
    if submission.location is None:
        response = _carry_out(request, submission, act)
    else:
        messages.info(request, "That is done. The form came twice, and counted once.")
        response = HttpResponseRedirect(submission.location)
    if response.status_code < 400:
        response.set_cookie(DONE_COOKIE, key, secure=settings.SESSION_COOKIE_SECURE, samesite="Lax")
    return response


def _claim(digest: str) -> Submission:
    """Return a new submission, or an earlier one of the same form once that has been carried out."""
    now, deadline = timezone.now(), time.monotonic() + MAX_WAIT_SECONDS
    abandoned = Q(location=None, created_at__lt=now - ABANDONED_AFTER, id=digest)
    Submission.objects.filter(abandoned | Q(created_at__lt=now - KEPT_FOR)).delete()
    while time.monotonic() < deadline:
        submission, is_new = Submission.objects.get_or_create(id=digest)
        if is_new or submission.location is not None:
            return submission
        time.sleep(0.1)
    raise Refusal(409, "conflict", "This form was sent before, and is still being carried out.")


def _carry_out(request: HttpRequest, submission: Submission, act: Callable[[], HttpResponse]) -> HttpResponse:
    row = Submission.objects.filter(id=submission.id)
    try:
        response = act()
        if response.status_code < 400:
            row.update(location=response.get("Location", request.get_full_path()))
        return response
    finally:
        row.filter(location=None).delete()


def _digest(request: HttpRequest) -> str:
    fields = sorted((name, values) for name, values in request.POST.lists() if name != "csrfmiddlewaretoken")
    # Keyed, because a field may be a password.
    return salted_hmac(__name__, json.dumps([request.user.pk, request.path, fields]), algorithm="sha256").hexdigest()
