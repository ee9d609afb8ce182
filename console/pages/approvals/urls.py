from django.urls import path

from console.pages.approvals import deciding, edit_page, views
from console.pages.report import views as report

_ONE = "approvals/<str:operation_id>/"

urlpatterns = [
    path("approvals/", views.inbox, name="approvals"),
    path("approvals/queue/", views.queue, name="approvals_queue"),
    path("approvals/report/", report.report, name="report"),
    path("approvals/report/waiting/", report.waiting, name="report_waiting"),
    path("approvals/report/decisions/", report.decisions, name="report_decisions"),
    path(_ONE, views.operation, name="operation"),
    path(f"{_ONE}standing/", views.standing, name="operation_standing"),
    path(f"{_ONE}next/", views.go_on, name="operation_next"),
    path(f"{_ONE}reveal/", views.reveal, name="operation_reveal"),
    path(f"{_ONE}approve/", deciding.approve, name="operation_approve"),
    path(f"{_ONE}challenge/", deciding.challenge, name="operation_challenge"),
    path(f"{_ONE}reject/", deciding.reject, name="operation_reject"),
    path(f"{_ONE}send-back/", deciding.send_back, name="operation_send_back"),
    path(f"{_ONE}withdraw/", deciding.withdraw, name="operation_withdraw"),
    path(f"{_ONE}comment/", deciding.comment, name="operation_comment"),
    path(f"{_ONE}acknowledge/", deciding.acknowledge, name="operation_acknowledge"),
    path(f"{_ONE}edit/", edit_page.edit, name="operation_edit"),
    path(f"{_ONE}settle/", deciding.settle, name="operation_settle"),
    path(f"{_ONE}check/", deciding.check_again, name="operation_check"),
]
