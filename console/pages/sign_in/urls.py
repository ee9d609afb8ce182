from django.contrib.auth.views import LogoutView
from django.urls import path

from console.pages.sign_in import views

urlpatterns = [
    path("", views.home, name="home"),
    path("banners/", views.banners, name="banners"),
    path("login/", views.SignIn.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
]
