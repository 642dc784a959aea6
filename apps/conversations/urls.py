from apps.conversations import api
from apps.registry.api.base import route

urlpatterns = [
    route("api/conversations", api.Conversations),
    route("api/conversations/<uuid:id>", api.OneConversation),
    route("api/conversations/<uuid:id>/messages", api.Messages),
    route("api/conversations/<uuid:id>/events", api.Events),
]
