from django.urls import path

from console.pages.tasks import commands, detail, listing, parts, pictures, start

urlpatterns = [
    path("tasks/", listing.tasks, name="tasks"),
    path("tasks/new/", start.new_task, name="new_task"),
    path("tasks/<str:task_id>/", detail.show, name="task"),
    path("tasks/<str:task_id>/alone/", detail.alone, name="task_alone"),
    path("tasks/<str:task_id>/live/", detail.live, name="task_live"),
    path("tasks/<str:task_id>/reveal/", detail.revealed, name="task_reveal"),
    path("tasks/<str:task_id>/rounds/<int:number>/", parts.exchange, name="task_round"),
    path("tasks/<str:task_id>/timeline/", parts.timeline, name="task_timeline"),
    path("tasks/<str:task_id>/values/<slug:kind>/<int:key>/", parts.value, name="task_value"),
    path("tasks/<str:task_id>/messages/<int:key>/pictures/<int:number>/", pictures.picture, name="task_picture"),
    path("tasks/<str:task_id>/follow-up/", commands.follow_up, name="task_follow_up"),
    path("tasks/<str:task_id>/cancel/", commands.cancel, name="task_cancel"),
    path("tasks/<str:task_id>/retry/", commands.retry, name="task_retry"),
    path("tasks/<str:task_id>/writes/<str:operation_id>/approve/", commands.approve, name="task_approve"),
    path("tasks/<str:task_id>/writes/<str:operation_id>/reject/", commands.reject, name="task_reject"),
]
