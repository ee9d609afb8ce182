from django.urls import path

from console.pages.system import health

urlpatterns = [path("healthz", health.healthz, name="healthz")]
