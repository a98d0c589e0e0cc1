#!/usr/bin/env python
"""The same as `ordinal-rcnn compare`."""

import sys

from ordinal_rcnn.cli import main

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]]))
