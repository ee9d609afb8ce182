from django.urls import path

from console.pages.reference import views

urlpatterns = [path("api/", views.reference, name="api_reference")]
