from apps.registry import views

urlpatterns = views.routes()
