#!/usr/bin/env python
"""The same as `ordinal-rcnn drift`."""

import sys

from ordinal_rcnn.cli import main

if __name__ == "__main__":
    sys.exit(main(["drift", *sys.argv[1:]]))
