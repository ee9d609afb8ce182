from unittest import mock

from loops.models import Task
from loops.runner import tasks
from loops.runner.scheduling import sweeper


def test_after_a_stall_only_the_worker_that_stays_silent_loses_its_task(engine, settings):
    engine.serve()
    living, lost = (tasks.take_lease(engine.start().pk, holder, ["shop"]) for holder in ("living", "lost"))
    engine.pass_time(settings.LEASE_SECONDS + 1)
    watcher = sweeper.Sweeper()
    with mock.patch.object(sweeper, "time") as clock:
        clock.monotonic.return_value = 100
        watcher.sweep()
        assert tasks.fence(living, "living", lease_until=tasks.lease_end())
        clock.monotonic.return_value = 101
        watcher.sweep()
    assert dict(Task.objects.values_list("pk", "holder")) == {living.pk: "living", lost.pk: ""}
