"""From predictions and a policy to a verdict for each vehicle.

`verdicts.py` judges one photo by a `policy`, with its `rules`; `reasons` words what it finds. A
vehicle's `record` holds such photos, and `state.py` has the one function from a record to its
state. `runs` makes records of a run's `vehicles`, and the `service` stores them. `rentals`,
`wash_list` and `policy_check` build on their states.
"""
