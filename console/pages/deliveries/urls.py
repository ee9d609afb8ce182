from django.urls import path

from console.pages.deliveries import views

urlpatterns = [
    path("deliveries/", views.index, name="deliveries"),
    path("deliveries/retry/", views.retry, name="retry_deliveries"),
    path("deliveries/readdress/", views.readdress, name="readdress_deliveries"),
    path("deliveries/<int:delivery_id>/retry/", views.retry, name="retry_delivery"),
]
