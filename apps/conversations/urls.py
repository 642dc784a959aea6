"""These are the routes of the conversation API."""

from apps.conversations import views
from apps.core.api import route

urlpatterns = [
    route("api/conversations", views.Conversations),
    route("api/conversations/<uuid:id>", views.OneConversation),
    route("api/conversations/<uuid:id>/messages", views.Messages),
    route("api/conversations/<uuid:id>/events", views.Events),
]
