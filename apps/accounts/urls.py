from apps.accounts import views
from apps.core.api import route

urlpatterns = [route("api/whoami", views.WhoAmI), route(".well-known/jwks.json", views.KeySet)]
