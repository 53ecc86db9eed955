"""From an experiment file to a finished Tune run.

`definition` reads the file, `space` and `renames` turn it into trials, and `plan` checks them.
`run` finds what is left to do (`resuming`), starts Ray (`cluster`), has Tune train the trials
(`tuning`, `trainable`) and ranks them. The run's folder, which `rllib_models.runs` knows, is all
the state there is, so a run can be resumed after any kind of end.
"""
