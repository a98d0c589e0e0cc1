#!/usr/bin/env python
"""The same as `ordinal-rcnn train`."""

import sys

from ordinal_rcnn.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
