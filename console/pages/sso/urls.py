from django.conf import settings
from django.urls import URLPattern, path

urlpatterns: list[URLPattern] = []
if settings.SINGLE_SIGN_ON:
    from console.pages.sso import views

    urlpatterns += [path("sso/", views.start, name="sso"), path("sso/callback/", views.callback, name="sso_callback")]
