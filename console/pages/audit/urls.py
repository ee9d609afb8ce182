from django.urls import path

from console.pages.audit import downloads, receipt, views

urlpatterns = [
    path("audit/", views.history, name="audit"),
    path("audit/exceptions/", views.history, {"exceptions": True}, name="audit_exceptions"),
    path("audit/log/", views.raw_log, name="audit_log"),
    path("audit/roles/", views.roles, name="audit_roles"),
    path("audit/verify/", views.verify_now, name="audit_verify"),
    path("audit/operations.csv", downloads.spreadsheet, name="audit_csv"),
    path("audit/bundle.jsonl", downloads.bundle, name="audit_bundle"),
    path("audit/checkpoint.json", downloads.checkpoint, name="audit_checkpoint"),
    path("audit/public-key.pem", downloads.public_key, name="audit_public_key"),
    path("audit/operations/<str:operation_id>/", receipt.receipt, name="receipt"),
]
