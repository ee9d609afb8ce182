from django.urls import path

from console.pages.accounts import own, privacy, views

urlpatterns = [
    path("accounts/", views.listing, name="accounts"),
    path("accounts/new/", views.new, name="new_account"),
    path("accounts/<int:account_id>/", views.detail, name="account"),
    path("accounts/privacy/", privacy.privacy, name="privacy"),
    path("password/", own.password, name="password"),
    path("password/challenge/", own.passkey_challenge, name="passkey_challenge"),
]
