from loops.actions import limits

CHORES = {limits.measure_storage: 60}
