#!/usr/bin/env python
"""The same as `ordinal-rcnn distill`."""

import sys

from ordinal_rcnn.cli import main

if __name__ == "__main__":
    sys.exit(main(["distill", *sys.argv[1:]]))
