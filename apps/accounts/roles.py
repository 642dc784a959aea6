"""Reading users' roles from the database."""

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from apps.accounts.models import RoleBinding
from apps.core import fairness
from ctxmesh.roles import MAY_RUN, Caller


def caller_for(user: User) -> Caller:
    """Return the rights of someone who has logged in to the admin, and count their request against their share."""
    fairness.claim_user(user.pk)
    if not user.is_active:
        return Caller(user.pk, user.username)
    roles = dict(RoleBinding.objects.filter(user=user).values_list("namespace", "role"))
    return Caller(user.pk, user.username, user.is_superuser).granted(roles)


def may_run(user_id: int, namespace: str) -> bool:
    return runners(namespace).filter(pk=user_id).exists()


def runners(namespace: str) -> QuerySet[User, int]:
    """Return the ids of the users who may start runs in a namespace."""
    bound = RoleBinding.objects.filter(namespace=namespace, role__in=MAY_RUN).values("user")
    return User.objects.filter(Q(is_superuser=True) | Q(pk__in=bound), is_active=True).values_list("pk", flat=True)
