from django.urls import include, path

from console.pages.debug import (
    compare,
    exports,
    fork,
    imports,
    overview,
    overview_lists,
    overview_problems,
    replay,
    search,
)

urlpatterns = [
    path("", include("console.pages.evals.urls")),
    path("import/", imports.import_transcripts, name="import"),
    path("search/", search.search, name="search"),
    path("overview/", overview.overview, name="overview"),
    path("overview/usage.csv", overview.usage_csv, name="overview_csv"),
    path("overview/tasks/", overview_lists.tasks, name="overview_tasks"),
    path("overview/changes/", overview_problems.changes, name="overview_changes"),
    path("overview/calls/", overview_lists.calls, name="overview_calls"),
    path("overview/writes/", overview_lists.writes, name="overview_writes"),
    path("tasks/<str:task_id>/source/", imports.source, name="import_source"),
    path("tasks/<str:task_id>/replay/", replay.replay, name="replay"),
    path("tasks/<str:task_id>/fork/", fork.fork, name="fork"),
    path("tasks/<str:task_id>/compare/", compare.compare, name="compare"),
    path("tasks/<str:task_id>/export/request/", exports.export_request, name="export_request"),
    path("tasks/<str:task_id>/export/test/", exports.export_test, name="export_test"),
]
