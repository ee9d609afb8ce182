from django.contrib.auth.views import LogoutView
from django.urls import path

from console.pages.sign_in import passkey, views

urlpatterns = [
    path("", views.home, name="home"),
    path("banners/", views.banners, name="banners"),
    path("login/", views.SignIn.as_view(), name="login"),
    path("login/passkey/", passkey.second_step, name="login_passkey"),
    path("login/passkey/challenge/", passkey.challenge, name="login_challenge"),
    path("logout/", LogoutView.as_view(), name="logout"),
]
