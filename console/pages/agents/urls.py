from django.urls import path

from console.pages.agents import views

urlpatterns = [path("agents/", views.agents, name="agents")]
