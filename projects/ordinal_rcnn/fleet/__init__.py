"""From predictions and a policy to a verdict for each vehicle.

`verdicts.py` holds the path from a photo to its verdict, and reads from top to bottom. It is given
a `policy`, with its `rules`, and photos grouped into `vehicles`; `reasons` words what it finds.
`rentals`, `wash_list`, `policy_check` and the `service` all build on its verdicts.
"""
