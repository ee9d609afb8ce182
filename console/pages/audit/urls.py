from django.urls import path

from console.pages.audit import downloads, log, receipt, rules, statement, views

urlpatterns = [
    path("audit/", views.history, name="audit"),
    path("audit/exceptions/", views.history, {"exceptions": True}, name="audit_exceptions"),
    path("audit/log/", log.raw_log, name="audit_log"),
    path("audit/roles/", log.roles, name="audit_roles"),
    path("audit/rules/", rules.history, name="audit_rules"),
    path("agents/rules/", rules.stored_texts, name="stored_rules"),
    path("audit/statement/", statement.statement, name="audit_statement"),
    path("audit/statement/demo.csv", statement.demo_statement, name="audit_demo_statement"),
    path("audit/sample/", receipt.sample, name="audit_sample"),
    path("audit/verify/", views.verify_now, name="audit_verify"),
    path("audit/operations.csv", downloads.spreadsheet, name="audit_csv"),
    path("audit/bundle.jsonl", downloads.bundle, name="audit_bundle"),
    path("audit/checkpoint.json", downloads.checkpoint, name="audit_checkpoint"),
    path("audit/public-key.pem", downloads.public_key, name="audit_public_key"),
    path("audit/operations/<str:operation_id>/", receipt.receipt, name="receipt"),
]
