"""A workflow's run, a planner's run, and forks."""
