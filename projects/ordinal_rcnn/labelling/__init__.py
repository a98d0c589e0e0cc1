"""From a folder of unlabelled photos to a dataset: the parts of `label`.

`job` takes them in this order, with the flags that `settings` keeps from run to run:

1. `pile`: every file of the folder, as a photo with a preview or with a reason to set it aside;
2. `words`: the sentences that describe the levels, and what they say of each photo;
3. `grades`: what a person has graded, which is never lost;
4. `ranking`, with `estimate`: each photo's level, and which photos to grade next;
5. `outputs`: the tables and the page, which `server` can serve;
6. `dataset`: the grades and the model's labels, as a dataset for `train`.
"""
