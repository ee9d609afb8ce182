from django.urls import path

from console.pages.evals import adding, case, run, starting, suites

urlpatterns = [
    path("evals/", suites.index, name="evals"),
    path("evals/add/", adding.add, name="suite_add"),
    path("evals/suites/<int:suite_id>/", suites.suite, name="suite"),
    path("evals/suites/<int:suite_id>/run/", starting.start, name="suite_run"),
    path("evals/suites/<int:suite_id>/export/", suites.export, name="suite_export"),
    path("evals/suites/<int:suite_id>/delete/", suites.delete, name="suite_delete"),
    path("evals/cases/<int:case_id>/", case.case, name="case"),
    path("evals/cases/<int:case_id>/remove/", case.remove, name="case_remove"),
    path("evals/runs/<int:run_id>/", run.run, name="eval_run"),
    path("evals/runs/<int:run_id>/cancel/", run.cancel, name="eval_run_cancel"),
]
