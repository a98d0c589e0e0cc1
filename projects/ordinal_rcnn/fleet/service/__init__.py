"""The HTTP service, its store and the depot's pages. It needs the `serve` extra, and no torch.

An upload passes `app` and `access`, and reaches `routes` or `pages`. The `inspector` runs the model
and the policy on it, the `recorder` turns the decision into rows, and the `store` keeps them in the
`database`. `state` derives what the list shows from those rows and staff's marks.
"""
