from .backbone import BackboneOutput as Tap  # noqa: F401  # MOVED: see PhotoEncoder.encode


def can_tap(model: object) -> bool:  # MOVED: always true
    return True
