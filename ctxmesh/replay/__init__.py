"""This package walks finished runs through a changed workflow, on their recorded answers and calling nobody.

`recordings` says what is kept of a run, and `traces` names its moments so that two runs can be matched. A `player`
gives the engine those answers, at the times that `pacing` chooses. `comparison` finds where the two runs part, and
`report` gives the verdicts.
"""
