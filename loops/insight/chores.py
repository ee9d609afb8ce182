from loops.insight.upkeep import catch_up

CHORES = {catch_up: 1}
